"""One agent answers its mail, in as many turns as that takes. Asks and the children of workflows are both this."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from appliance import workers
from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id, volume_of
from appliance.launch import runtime
from appliance.launch.controls import Interrupted
from appliance.launch.launcher import Job
from appliance.ledger.reader import Reader
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.skills import drafts, examining
from appliance.skills.selection import Selection
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import HOME, WORKTREE, Brief
from appliance.turns.loop import Agent, Delivery, Effects, Turn
from appliance.turns.mail import Mail, as_prompt
from appliance.workers import scratch
from appliance.workflows import prompts
from appliance.workflows.handover import Handover
from appliance.workflows.history import History
from appliance.workflows.plan import Setup
from sandbox.spec import Command

MAX_MISHAPS, MAX_ANSWER = 4, 1 << 20
MAX_RECORDED_SKILLS = 200


class OutOfBudget(Failure):
    pass


@dataclass(frozen=True)
class Seat:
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
    """None once it has been purged."""


def last_reply(ledger: Reader, principal: str) -> Reply | None:
    row = ledger.row('SELECT id, outcome, detail, "commit", turns FROM replies WHERE principal = ?', principal)
    if not row:
        return None
    digest = ledger.digests_of(row.pop("id")).get("answer")
    answer = ledger.blob(digest) if digest else None
    return Reply(**row, answer=None if answer is None else answer.decode())


class Agents:
    def __init__(self, home: Home, parts: Parts) -> None:
        self.home, self.parts = home, parts
        self._controls, self._skills = parts.launcher.controls, parts.skills
        self.code = runtime.for_agents(home.cache / "code", "appliance.workflows.guest.coral")

    async def reply(self, seat: Seat) -> Reply:
        """If its mail was answered before a restart, that answer is returned and no turn is taken."""
        mishaps = 0
        while mail := self.parts.turns.mailboxes.waiting(seat.principal):
            await self._controls.until_released(seat.principal)
            turn = await self._take_turn(seat, mail)
            if turn.out_of_budget:
                raise OutOfBudget(turn.out_of_budget)
            if turn.could_not_start:
                raise Failure(turn.detail)
            if turn.outcome == "interrupted" and not self._controls.is_halted(seat.principal):
                if (mishaps := mishaps + 1) == MAX_MISHAPS:
                    raise Failure(turn.detail)
                await asyncio.sleep(mishaps / 2)
        while (draft := drafts.last_of(self._skills, seat.principal)) and draft["state"] == "unchecked":
            await self._controls.until_released(f"{seat.run}/{draft['id']}")
            with suppress(Interrupted):
                await self.check_draft(draft["id"], seat.run, seat.setup, "appliance")
        reply = last_reply(self.parts.launcher.ledger, seat.principal)
        assert reply
        return reply

    async def check_draft(self, name: str, run: str, setup: Setup, actor: str) -> None:
        image = await self.parts.images.resolve(setup.image, lambda _: None)
        async with self.unpacked(run, setup.seed) as source:
            await drafts.check(self._skills, name, drafts.Bench(setup.policy, image, source), actor)

    @asynccontextmanager
    async def unpacked(self, run: str, commit: str) -> AsyncIterator[Path]:
        """A folder of its files, to give to a sandbox as an input."""
        history = History.of(self.home, run)
        async with scratch.folder(self.home) as folder:
            await workers.run(history.unpack, commit, folder, limits=workers.BULK)
            yield folder

    async def _take_turn(self, seat: Seat, mail: list[Mail]) -> Turn:
        parts, setup = self.parts, seat.setup
        selection, image = self._skills.select(setup.mode), await parts.images.resolve(setup.image, lambda _: None)
        handover = Handover(parts, History.of(self.home, seat.run), seat.base, selection)
        folders = (WORKTREE, HOME, *[examining.FOLDER] * (setup.mode == "creator"))
        brief = Brief(
            prompts.INSTRUCTIONS[setup.mode],
            setup.options,
            setup.model,
            parts.turns.conversation_of(seat.principal),
            may_search=self._controls.may_search(setup.policy),
        )
        extras = {"listed": selection.listed, "environment": dict(seat.environment)}
        async with self._skills.mounted(selection) as skills:
            job = Job(seat.principal, "harness", setup.policy, image, Command(()), seat.run, new_id("turn"))
            volume = parts.launcher.volumes.open(volume_of(seat.principal), *folders)
            agent = Agent(
                replace(job, volume=volume, room=seat.room, read_only=(skills,), routes=handover.routes(setup.mode)),
                seat.base,
                files={"request.json": json.dumps(extras).encode()},
                delivery=Delivery(mail, await self._skills.inject(selection, as_prompt(mail), strict=False)),
                settle=lambda turn: _effects(job, turn, handover),
                code=self.code,
                on_record=_given(selection),
            )
            return await parts.turns.take(agent, ADAPTERS[setup.harness](brief))


def _given(selection: Selection) -> dict[str, object]:
    """A long list of digests is recorded once, under the selection's id, and not with every turn."""
    return {
        "selection": selection.id,
        "skills": selection.digests if len(selection.digests) <= MAX_RECORDED_SKILLS else None,
    }


def _effects(job: Job, turn: Turn, handover: Handover) -> Effects:
    # An ask that runs out of budget is still unanswered, but its patch so far is kept.
    is_partial = turn.out_of_budget and handover.commit and job.principal == f"{job.run}/agent"
    if not turn.consumes_mail and not is_partial:
        return Effects()
    outcome, detail, answer = turn.outcome, turn.detail, turn.answer.strip().encode(errors="replace")
    if len(answer) > MAX_ANSWER:
        outcome, detail, answer = "failed", f"its answer is over {MAX_ANSWER >> 20} MiB", b""
    if handover.problem or (outcome == "completed" and not handover.commit):
        outcome, detail = "failed", handover.problem or "its changes were not handed over"
    data = {
        "id": new_id("reply"),
        "turn": job.turn,
        "outcome": outcome,
        "detail": detail.encode(errors="replace").decode(),
        "commit": handover.commit,
    }
    return Effects([Fact("agent.replied", job.principal, data, job.run, {"answer": answer}), *handover.draft])
