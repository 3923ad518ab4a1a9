"""What the operator has set over all work: the host policy, and halts. Both live in the ledger."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from appliance import workers
from appliance.documents import Model
from appliance.errors import Failure, NotFound
from appliance.ids import within
from appliance.launch.events import HaltReleased, PolicyApplied, PolicyRecorded
from appliance.ledger.writer import DISK_FULL, Fact, Ledger
from appliance.policy import ceiling, compare, files
from appliance.policy.host import HostPolicy
from appliance.policy.model import Policy

T = TypeVar("T")
EVERYTHING = "*"
HALTED = "this work is halted; `appliance release` lifts that"


class Interrupted(Failure):
    """The operator or a full disk cut this work short. It has no outcome, and may be done again."""


class PolicyChoice(Model):
    policy: str | None = None
    """A preset, or an absolute path."""


class Controls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.host = ceiling.stored(ledger)
        ledger.keeps_bodies = not self.host or self.host.bodies == "keep"
        self.halts = {row["scope"] for row in ledger.rows("SELECT scope FROM halts")}
        self._effective: dict[str, Policy] = {}
        self._requested: dict[str | None, Policy] = {}
        self._changed = asyncio.Event()

    def effective(self, policy: Policy) -> Policy:
        if policy.digest not in self._effective:
            self._effective[policy.digest] = ceiling.effective(policy, self.host)
        return self._effective[policy.digest]

    def may_search(self, policy: Policy) -> bool:
        """Return whether a harness may use its provider's web search."""
        return ceiling.grant(self.effective(policy), "harness", None).provider_tool("web_search").allowed

    async def requested(self, name: str | None) -> Policy:
        """Return the policy that a request names: a file, a preset, or with None the host's."""
        if name and name not in files.PRESETS:
            return await workers.run(files.load, name)
        if name not in self._requested:
            self._requested[name] = ceiling.requested(name, self.host)
        return self._requested[name]

    def recording(self, policy: Policy) -> list[Fact]:
        """Return the facts that must precede an event that names this policy by its digest."""
        if self._ledger.setting(f"policy/{policy.digest}"):
            return []
        return [Fact(PolicyRecorded(id=policy.digest, policy=policy), "appliance")]

    async def apply(self, host: HostPolicy, actor: str) -> list[compare.PolicyChange]:
        found = compare.changes(self.host or files.load_host("default"), host)
        await self._ledger.append(Fact(PolicyApplied(id=host.digest, policy=host, changes=found), actor))
        self.host = host
        self._ledger.keeps_bodies = host.bodies == "keep"
        self._effective = {}
        self._requested = {}
        self._notify()
        return found

    def is_halted(self, principal: str) -> bool:
        return any(within(principal, scope) for scope in self.halts)

    def touches(self, work: str) -> bool:
        """Return whether all or any part of a piece of work is halted."""
        return self.is_halted(work) or any(within(scope, work) for scope in self.halts)

    def must_wait(self, principal: str) -> bool:
        """Return whether a halt or a full disk keeps the principal from working."""
        return self.is_halted(principal) or not self._ledger.has_room()

    def check(self, principal: str) -> None:
        if self.is_halted(principal):
            raise Interrupted(HALTED)
        if not self._ledger.has_room():
            raise Interrupted(DISK_FULL)

    async def release(self, scope: str, actor: str) -> None:
        if scope not in self.halts:
            others = f"; halted: {', '.join(sorted(self.halts))}" if self.halts else ""
            raise NotFound(f"there is no halt on {'everything' if scope == EVERYTHING else scope}{others}")
        await self._ledger.append(Fact(HaltReleased(scope=scope), actor))
        self.halts.discard(scope)
        self._notify()

    async def until_released(self, principal: str) -> None:
        """Wait until `check` would pass."""
        while self.must_wait(principal):
            with suppress(TimeoutError):  # the disk gives no notice
                await asyncio.wait_for(self.changed(), 1)

    async def retry_while_disk_full(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work`, and again whenever it fails while the disk is full.

        It should begin by waiting for its release.
        """
        while True:
            try:
                return await work()
            except Exception:
                if self._ledger.has_room():
                    raise
            await asyncio.sleep(0.1)

    async def changed(self) -> None:
        await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
