"""Takes the engine's time off the caller's path: sandboxes are prepared ahead and removed behind.

Each is still used once. A spare has run nothing but our init, and has no inputs and no door.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from sandbox.errors import SandboxError
from sandbox.live import Sandbox
from sandbox.sandboxes import Sandboxes
from sandbox.spec import Spec

# The engine's work is held back so that it does not take the processor from a short job, or from its answer.
REFILL_SECONDS = 0.3
ANSWER_SECONDS = 0.025
IDLE_SECONDS = 600
SPECS_PER_GROUP = 3
log = logging.getLogger(__name__)

SpareGroup = tuple[str, str]
"""Whose spares these are, and what they are for."""


class Spare:
    """A sandbox that is made after `REFILL_SECONDS`, or as soon as `start_now` is set."""

    def __init__(self, sandboxes: Sandboxes, spec: Spec, expiry: asyncio.TimerHandle) -> None:
        self.start_now = asyncio.Event()
        self.unwanted = False
        self.spec = spec
        self.expiry = expiry
        self.made = asyncio.create_task(self._make(sandboxes, spec))

    async def _make(self, sandboxes: Sandboxes, spec: Spec) -> Sandbox | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.start_now.wait(), REFILL_SECONDS)
        with suppress(SandboxError):  # whoever needs one will meet the same error, and report it
            return None if self.unwanted else await sandboxes.prepare(spec)
        return None


class Pool:
    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._spares: dict[tuple[SpareGroup, Spec], Spare] = {}
        self._removals: set[asyncio.Task[None]] = set()

    async def take(self, spec: Spec, group: SpareGroup | None = None) -> Sandbox:
        """Return a sandbox. With a `group`, keep a spare like it there until the group is drained or idle for long."""
        if group is None or spec.volume or spec.gpus:  # a spare would keep a GPU from others
            return await self._sandboxes.prepare(spec)
        spare = self._spares.pop((group, spec), None)
        successor = self._add_spare(group, spec)
        try:
            if spare:
                spare.expiry.cancel()
                if not spare.made.done():  # they are wanted faster than they are made
                    spare.start_now.set()
                    successor.start_now.set()
                if (sandbox := await asyncio.shield(spare.made)) and sandbox.alive:
                    spare = None
                    return sandbox
            return await self._sandboxes.prepare(spec)
        finally:
            if spare:
                self._remove(self._discard_spare(spare))

    def discard(self, sandbox: Sandbox) -> None:
        async def replace() -> None:
            await asyncio.sleep(ANSWER_SECONDS)
            for (_, spec), spare in self._spares.items():
                if spec == sandbox.spec:
                    spare.start_now.set()
            await self._sandboxes.discard(sandbox)

        sandbox.kill("stopped")
        self._remove(replace())

    def drain(self, is_done: Callable[[str], bool]) -> None:
        """Remove the spares of every owner that `is_done`."""
        for group, spec in list(self._spares):
            if is_done(group[0]):
                self._drop(group, spec)

    async def close(self) -> None:
        self.drain(lambda _: True)
        await self.settle()

    async def settle(self) -> None:
        """Wait until everything discarded so far is gone."""
        if self._removals:
            await asyncio.wait(self._removals)

    def _add_spare(self, group: SpareGroup, spec: Spec) -> Spare:
        expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._drop, group, spec)
        spare = self._spares[group, spec] = Spare(self._sandboxes, spec, expiry)
        for oldest in [key for key in self._spares if key[0] == group][:-SPECS_PER_GROUP]:
            self._drop(*oldest)
        return spare

    def _drop(self, group: SpareGroup, spec: Spec) -> None:
        spare = self._spares.pop((group, spec))
        spare.expiry.cancel()
        self._remove(self._discard_spare(spare))

    async def _discard_spare(self, spare: Spare) -> None:
        spare.unwanted = True
        spare.start_now.set()
        if spare.spec.placement:  # a pod may stay pending for minutes
            spare.made.cancel()
        await asyncio.wait([spare.made])
        if not spare.made.cancelled() and (sandbox := spare.made.result()):
            await self._sandboxes.discard(sandbox)

    def _remove(self, removal: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            try:
                await removal
            except SandboxError as error:
                log.warning("a dead container is left until the next start: %s", error)

        task = asyncio.create_task(attempt())
        self._removals.add(task)
        task.add_done_callback(self._removals.discard)
