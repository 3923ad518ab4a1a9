"""Runs Main or one Fork: each agent takes a turn when it has mail, within the swarm's limits."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

from appliance.background import cancel_all
from appliance.errors import Failure
from appliance.launch.images import Say
from appliance.policy.model import SwarmLimits
from appliance.swarms import messages
from appliance.swarms.definition import Member, Message
from appliance.swarms.events import Limited, MessageSent
from appliance.swarms.journal import MAIN, Journal
from appliance.swarms.pending import PendingTurn
from appliance.swarms.plugins import Plugin
from appliance.swarms.resources import Resources, Setup
from appliance.swarms.scope_view import ScopeView
from appliance.swarms.turn import AgentTurn
from appliance.turns.loop import Turn
from appliance.work.agents import AgentLoop, Blocked


class Scope:
    def __init__(
        self,
        resources: Resources,
        journal: Journal,
        setup: Setup,
        source: Mapping[str, str],
        horizon: int | None = None,
    ) -> None:
        """A Fork sees Main's events up to its `horizon`."""
        self.resources = resources
        self.journal = journal
        self.setup = setup
        self.source = source
        self.horizon = horizon
        self.plugins = {each.id: Plugin(resources, journal, setup, each) for each in setup.definition.plugins}
        self.states: dict[str, tuple[str, str]] = {}
        """The state of each agent that is not idle, and the reason."""
        self._working: dict[str, PendingTurn] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._retiring: list[asyncio.Task[None]] = []
        self._starts: deque[float] = deque()
        self._slowed_until = 0.0
        self._held = False
        self._changed = asyncio.Event()

    @property
    def limits(self) -> SwarmLimits:
        return self.resources.controls.effective(self.setup.policy).swarm

    def start(self) -> None:
        background = self.resources.background
        members = self.setup.definition.agents
        self._tasks = [background.start("swarm agent", partial(self._keep_working, member)) for member in members]
        if self.journal.scope == MAIN:
            for plugin in self.plugins.values():  # a Fork's plugins start on first use
                plugin.start(after=self._retiring)

    async def stop(self) -> None:
        """Stop every agent and plugin. Turns that are cut short keep their mail."""
        tasks = self._tasks
        self._tasks = []
        await cancel_all(tasks)
        self.states.clear()
        self._notify()
        await asyncio.gather(self._stop_plugins(), *self._retiring)

    async def _stop_plugins(self) -> None:
        await asyncio.gather(*(plugin.stop() for plugin in self.plugins.values()))

    def take_over(self, before: "Scope") -> None:
        """Take over from a Main that is held. Plugins go on undisturbed unless their code or access changes."""
        while before._tasks:
            before._tasks.pop().cancel()
        self._starts = before._starts
        self._retiring = [task for task in before._retiring if not task.done()]
        for name, old in before.plugins.items():
            if name in self.plugins and old.fingerprint == self.plugins[name].fingerprint:
                old.setup = self.setup
                old.binding = self.plugins[name].binding
                self.plugins[name] = old
            else:
                old.retired = True
                self._retiring.append(asyncio.create_task(old.stop()))

    async def post(self, actor: str, sent: Sequence[Message]) -> list[str]:
        """Post messages from outside, and return their ids."""
        for message in sent:
            messages.check_deliverable(self.journal, message)
        effects = messages.sent(self.journal, actor, sent)
        await self.resources.mailboxes.post(effects.mail, actor, self.journal.swarm, effects.facts)
        return [fact.event.id for fact in effects.facts if isinstance(fact.event, MessageSent)]

    async def admit(self, work: PendingTurn, message: Message) -> None:
        """Add a message to a turn's work, unless its exchange has run away."""
        pending = [each for other in self._working.values() if other.origin == work.origin for each in other.sent]
        count = messages.exchanged(self.journal, work.origin) + sum(
            len(each.recipients) for each in (*pending, message)
        )
        if count <= (budget := self.limits.messages):
            work.sent.append(message)
            return
        reason = f"the exchange that began with {work.origin} has used its {budget} messages"
        if not self.journal.last(Limited.TYPE, ref=work.origin):
            await self._limit("swarm.messages", reason, work.origin)
        raise Failure(f"{reason}; no more can be sent until a message comes from outside")

    @property
    def is_idle(self) -> bool:
        return not self._working and not any(
            messages.waiting(self.journal, name) for name in self.setup.definition.members
        )

    async def until_idle(self) -> None:
        """Wait until no agent has a turn or mail. Raises: Failure, if one is paused, halted or stopped."""
        while not self.is_idle:
            for name, (state, reason) in self.states.items():
                if state in ("paused", "halted"):
                    raise Failure(f"{name} is {state}: {reason}")
            if not self._tasks:
                raise Failure("it was stopped, or its Revision was replaced")
            await self._changed.wait()

    @asynccontextmanager
    async def held(self, say: Say) -> AsyncIterator[None]:
        """Keep turns from running during the block. Those in progress finish first, and mail waits."""
        self._held = True
        if self._working:
            say(f"waiting for {', '.join(self._working)} to finish a turn")
        try:
            while self._working:
                await self._changed.wait()
            yield
        finally:
            self._held = False
            self._notify()

    async def _keep_working(self, member: Member) -> None:
        name = member.id
        controls = self.resources.controls
        mailboxes = self.resources.mailboxes
        principal = self.journal.principal(name)
        loop = AgentLoop(principal, controls, mailboxes, partial(self._take_turn, member))
        while True:
            await mailboxes.until_urgent(principal, 0)
            self._note_halt(name)
            try:
                await controls.retry_while_disk_full(loop.next_turn)
            except Blocked as blocked:
                self._enter(name, "paused", str(blocked))
                await loop.until_unblocked(blocked)
            self._enter(name, None)
            if self.journal.scope != MAIN and self.is_idle:
                await self._stop_plugins()

    async def _take_turn(self, member: Member) -> Turn:
        await self._until_its_turn(member.id)
        view = ScopeView(self.resources, self.journal, self.setup, self.source, self.horizon, self.plugins, self.admit)
        turn = AgentTurn(view, member)
        self._working[member.id] = turn.work
        self._enter(member.id, "working")
        try:
            return await turn.take()
        finally:
            del self._working[member.id]
            self._note_halt(member.id)
            self._notify()

    def _note_halt(self, agent: str) -> None:
        if self.resources.controls.is_halted(self.journal.principal(agent)):
            self._enter(agent, "halted", "`appliance release` lifts that")

    async def _until_its_turn(self, agent: str) -> None:
        while True:
            now = time.monotonic()
            rate = self.limits.turns_per_minute
            while self._starts and self._starts[0] <= now - 60:
                self._starts.popleft()
            if self._held:
                await self._changed.wait()
            elif len(self._starts) < rate:
                self._starts.append(now)
                return
            else:
                reason = f"the agents have taken {rate} turns in a minute"
                self._enter(agent, "slowed", reason)
                wake = self._starts[-rate] + 60
                if now >= self._slowed_until:
                    self._slowed_until = now + 600
                    await self._limit("swarm.turns_per_minute", reason)
                await asyncio.sleep(wake - now)

    async def _limit(self, limit: str, reason: str, origin: str | None = None) -> None:
        event = Limited(limit=limit, reason=reason)
        await self.resources.ledger.append(
            self.journal.fact(event, "swarm/runtime", [origin] if origin else [], ref=origin)
        )

    def _enter(self, agent: str, state: str | None, reason: str = "") -> None:
        self.states.pop(agent, None)
        if state:
            self.states[agent] = state, reason
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
