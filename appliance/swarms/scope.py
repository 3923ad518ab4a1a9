"""Main, or one Fork, at work: each agent takes a turn when it has mail, within the swarm's limits."""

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
from appliance.swarms.surroundings import Surroundings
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
        self.resources, self.journal, self.setup = resources, journal, setup
        self.source, self.horizon = source, horizon
        self.plugins = {each.id: Plugin(resources, journal, setup, each) for each in setup.definition.plugins}
        self.states: dict[str, tuple[str, str]] = {}
        """Of each agent that is not idle: its state, and why."""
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
        background, members = self.resources.background, self.setup.definition.agents
        self._tasks = [background.start("swarm agent", partial(self._keep_working, member)) for member in members]
        for plugin in self.plugins.values() if self.journal.scope == MAIN else ():  # a Fork's start when called
            plugin.start(after=self._retiring)

    async def stop(self) -> None:
        """Turns that are cut short keep their mail."""
        tasks, self._tasks = self._tasks, []
        await cancel_all(tasks)
        self.states.clear()
        self._notify()
        await asyncio.gather(self._stop_plugins(), *self._retiring)

    async def _stop_plugins(self) -> None:
        await asyncio.gather(*(plugin.stop() for plugin in self.plugins.values()))

    def succeed(self, before: "Scope") -> None:
        """Take over from a Main that is held. Plugins go on undisturbed unless their code or access changes."""
        while before._tasks:
            before._tasks.pop().cancel()
        self._starts, self._retiring = before._starts, [task for task in before._retiring if not task.done()]
        for name, old in before.plugins.items():
            if name in self.plugins and old.fingerprint == self.plugins[name].fingerprint:
                old.setup, old.binding, self.plugins[name] = self.setup, self.plugins[name].binding, old
            else:
                old.retired = True
                self._retiring.append(asyncio.create_task(old.stop()))

    async def post(self, actor: str, sent: Sequence[Message]) -> list[str]:
        """Messages from outside. Returns their ids."""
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
            return work.sent.append(message)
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
        """Raises: Failure, if it cannot get there."""
        while not self.is_idle:
            for name, (state, reason) in self.states.items():
                if state in ("paused", "halted"):
                    raise Failure(f"{name} is {state}: {reason}")
            if not self._tasks:
                raise Failure("it was stopped, or its Revision was replaced")
            await self._changed.wait()

    @asynccontextmanager
    async def held(self, say: Say) -> AsyncIterator[None]:
        """No turn runs within the block. Those in progress finish first, and mail waits."""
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
        name, controls, mailboxes = member.id, self.resources.controls, self.resources.mailboxes
        principal = self.journal.principal(name)
        loop = AgentLoop(principal, controls, mailboxes, partial(self._take_turn, member))
        while True:
            await mailboxes.until_urgent(principal, 0)
            self._note_halt(name)
            try:
                await controls.despite_a_full_disk(loop.next_turn)
            except Blocked as blocked:
                self._enter(name, "paused", str(blocked))
                await loop.until_unblocked(blocked)
            self._enter(name, None)
            if self.journal.scope != MAIN and self.is_idle:
                await self._stop_plugins()

    async def _take_turn(self, member: Member) -> Turn:
        await self._until_its_turn(member.id)
        around = Surroundings(
            self.resources, self.journal, self.setup, self.source, self.horizon, self.plugins, self.admit
        )
        turn = AgentTurn(around, member)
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
            now, rate = time.monotonic(), self.limits.turns_per_minute
            while self._starts and self._starts[0] <= now - 60:
                self._starts.popleft()
            if self._held:
                await self._changed.wait()
            elif len(self._starts) < rate:
                return self._starts.append(now)
            else:
                self._enter(agent, "slowed", reason := f"the agents have taken {rate} turns in a minute")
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
        self.states |= {agent: (state, reason)} if state else {}
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
