"""One agent answers its mail, in as many turns as that takes. Asks and the children of workflows are both this."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from appliance import workers
from appliance.ids import new_id, volume_of
from appliance.launch import runtime
from appliance.launch.controls import Interrupted
from appliance.launch.launcher import Job
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.skills import drafts, examining
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import HOME, WORKTREE, HarnessConfig
from appliance.turns.loop import Agent, Delivery, Effects, Turn
from appliance.turns.mail import as_prompt
from appliance.work.agents import AgentLoop
from appliance.workers import scratch
from appliance.workflows import prompts
from appliance.workflows.events import AgentReplied
from appliance.workflows.handover import Handover
from appliance.workflows.history import History
from appliance.workflows.plan import Setup
from appliance.workflows.results import Results
from sandbox.spec import Command

MAX_ANSWER = 1 << 20
MAX_RECORDED_SKILLS = 200


@dataclass(frozen=True)
class AgentSpec:
    principal: str
    setup: Setup
    base: str
    """The commit that its worktree starts from."""
    environment: Mapping[str, str | None] = field(default_factory=dict)
    """A Python, and a package in it, that must be there before the harness starts."""
    room: str | None = None
    """The memory that is kept for it, if any is."""

    @property
    def run(self) -> str:
        return self.principal.partition("/")[0]


@dataclass(frozen=True)
class Reply:
    outcome: str
    detail: str
    commit: str | None
    turns: int
    answer: str | None
    """The answer's text, or None once it has been purged."""


class Agents:
    def __init__(self, parts: Parts) -> None:
        self._home = parts.home
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._images = parts.images
        self._volumes = parts.volumes
        self._mailboxes = parts.mailboxes
        self._turns = parts.turns
        self._skills = parts.skills
        self.results = Results(parts.home, parts.ledger)
        self.code = runtime.for_agents(parts.home.cache / "code", "appliance.workflows.guest.coral")

    def last_reply(self, principal: str) -> Reply | None:
        query = 'SELECT id, outcome, detail, "commit", turns FROM replies WHERE principal = ?'
        if not (row := self._ledger.row(query, principal)):
            return None
        answer = self.results.read(row.pop("id"), "answer")
        return Reply(**row, answer=None if answer is None else answer.decode())

    async def reply(self, spec: AgentSpec) -> Reply:
        """Answer all its mail. If that was done before a restart, no turn is taken. Raises: Blocked."""
        loop = AgentLoop(spec.principal, self._controls, self._mailboxes, lambda: self._take_turn(spec))
        while True:
            if self._mailboxes.waiting(spec.principal):
                await loop.next_turn()
            elif (draft := drafts.last_of(self._skills, spec.principal)) and draft.state == "unchecked":
                await self._controls.until_released(f"{spec.run}/{draft.id}")
                with suppress(Interrupted):
                    await self.check_draft(draft.id, spec.run, spec.setup, "appliance")
            else:
                reply = self.last_reply(spec.principal)
                assert reply
                return reply

    async def check_draft(self, name: str, run: str, setup: Setup, actor: str) -> None:
        image = await self._images.resolve(setup.image, lambda _: None)
        async with self.unpacked(run, setup.seed) as source:
            await drafts.check(self._skills, name, drafts.CheckSetup(setup.policy, image, source), actor)

    @asynccontextmanager
    async def unpacked(self, run: str, commit: str) -> AsyncIterator[Path]:
        """Yield a folder of a commit's files, to give to a sandbox as an input."""
        history = History.of(self._home, run)
        async with scratch.folder(self._home) as folder:
            await workers.run(history.unpack, commit, folder, limits=workers.BULK)
            yield folder

    async def _take_turn(self, spec: AgentSpec) -> Turn:
        setup = spec.setup
        mail = self._mailboxes.waiting(spec.principal)
        selection = self._skills.select(setup.mode)
        image = await self._images.resolve(setup.image, lambda _: None)
        handover = Handover(self._skills, History.of(self._home, spec.run), spec.base, selection)
        folders = [WORKTREE, HOME]
        if setup.mode == "creator":
            folders.append(examining.FOLDER)
        config = HarnessConfig(
            prompts.INSTRUCTIONS[setup.mode],
            setup.options,
            setup.model,
            self._turns.conversation_of(spec.principal),
            may_search=self._controls.may_search(setup.policy),
        )
        extras = {"listed": selection.listed, "environment": dict(spec.environment)}
        async with self._skills.mounted(selection) as skills:
            job = Job(spec.principal, "harness", setup.policy, image, Command(()), spec.run, new_id("turn"))
            volume = self._volumes.open(volume_of(spec.principal), *folders)
            agent = Agent(
                replace(job, volume=volume, room=spec.room, read_only=(skills,), routes=handover.routes(setup.mode)),
                spec.base,
                files={"request.json": json.dumps(extras).encode()},
                delivery=Delivery(mail, await self._skills.inject(selection, as_prompt(mail), strict=False)),
                settle=lambda turn: self._effects(job, turn, handover),
                code=self.code,
                skills=selection.digests if len(selection.digests) <= MAX_RECORDED_SKILLS else None,
                selection=selection.id,
            )
            return await self._turns.take(agent, ADAPTERS[setup.harness](config))

    def _effects(self, job: Job, turn: Turn, handover: Handover) -> Effects:
        # An ask that runs out of budget is still unanswered, but its patch so far is kept.
        is_partial = turn.out_of_budget and handover.commit and job.principal == f"{job.run}/agent"
        if not turn.consumes_mail and not is_partial:
            return Effects()
        answer = turn.answer.strip().encode(errors="replace")
        problem = handover.problem
        if len(answer) > MAX_ANSWER:
            answer = b""
            problem = problem or f"its answer is over {MAX_ANSWER >> 20} MiB"
        if turn.outcome == "completed" and not handover.commit:
            problem = problem or "its changes were not handed over"
        replied = AgentReplied(
            id=new_id("reply"),
            turn=job.turn,
            outcome="failed" if problem else turn.outcome,
            detail=(problem or turn.detail).encode(errors="replace").decode(),
            commit=handover.commit,
        )
        blobs = self.results.blobs(str(job.run), "answer", answer)
        return Effects([Fact(replied, job.principal, job.run, blobs), *handover.draft])
