"""Takes one turn for one agent."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id, volume_of
from appliance.launch import runtime
from appliance.launch.launcher import Job, Launcher, Session
from appliance.ledger.writer import Blobs, Fact
from appliance.turns.conversation import Conversation
from appliance.turns.harnesses.adapter import HOME, WORKTREE, Adapter
from appliance.turns.mail import Mail, Mailboxes
from appliance.turns.preflight import Models
from sandbox.errors import LaunchRefused, SandboxError
from sandbox.spec import Mount, Outcome


@dataclass(frozen=True)
class Turn:
    outcome: Literal["completed", "failed", "interrupted"]
    """An interrupted turn is no fault of the agent's, and its mail is delivered again."""
    detail: str
    budget_refusal: str | None = None
    """Why its last model call was refused or cut off, if that was for a budget."""
    could_not_start: bool = False
    answer: str = ""

    @property
    def out_of_budget(self) -> str | None:
        """The refusal that cut it short. A turn that completed in spite of one stands, with its answer and work."""
        return self.budget_refusal if self.outcome == "failed" else None

    @property
    def consumes_mail(self) -> bool:
        return self.outcome != "interrupted" and not self.out_of_budget


@dataclass(frozen=True)
class Delivery:
    """Exactly this mail, in these words. Whatever arrives meanwhile waits for the next turn."""

    mail: Sequence[Mail]
    prompt: str


@dataclass(frozen=True)
class Effects:
    """What is recorded together with the end of a turn."""

    facts: Sequence[Fact] = ()
    mail: Sequence[Mail] = ()


@dataclass(frozen=True)
class Agent:
    job: Job
    """Its identity, policy, image and door. The loop supplies the command, and a volume and turn id if it has none."""
    base: str
    """The commit that a new worktree starts from."""
    rewind: Mapping[str, object] | None = None
    """A `commit` to move the worktree to, unless the rewind numbered `seq` has been done."""
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    """Inputs beside the loop's own."""
    stall_seconds: float = 0
    is_waiting: Callable[[], bool] = lambda: False
    """Whether it has a reason to be silent."""
    delivery: Delivery | None = None
    """By default it gets all its mail, during the turn too."""
    settle: Callable[[Turn], Effects] = lambda _: Effects()
    code: Mount | None = None
    """A driver's own `coral` command."""
    on_record: Mapping[str, object] = field(default_factory=dict)
    """What else it was given, to be recorded with the start of the turn."""


class Turns:
    def __init__(self, home: Home, launcher: Launcher) -> None:
        self._launcher, self._ledger = launcher, launcher.ledger
        self._code = runtime.for_agents(home.cache / "code")
        self.mailboxes = Mailboxes(launcher.ledger)
        self.models = Models(launcher.providers, launcher.controls)

    def conversation_of(self, principal: str) -> str | None:
        return self._ledger.setting(f"conversation/{principal}")

    async def take(self, agent: Agent, adapter: Adapter) -> Turn:
        """The agent's mailbox must not be empty. Raises: LaunchRefused, which no retry will mend."""
        job, turn = self._job(agent, adapter), Turn("interrupted", "it was stopped")
        talk = Conversation(adapter, lambda name: self._record("turn.conversation", job, {"conversation": name}))
        kept: Blobs | None = None
        try:
            async with self._launcher.launch(job, talk.hear) as session:
                talk.given += agent.delivery.mail if agent.delivery else self.mailboxes.waiting(job.principal)
                given = {"sandbox": session.sandbox.name, "mail": [m.seq for m in talk.given], **agent.on_record}
                await self._record("turn.started", job, given)
                speech = talk.speak(session, self.mailboxes, agent.delivery.prompt if agent.delivery else None)
                chores = speech, talk.watch(session, agent.stall_seconds, agent.is_waiting)
                helpers = list(map(asyncio.create_task, chores))
                try:
                    turn = self._judge(session, adapter, await session.wait(), bytes(talk.logs["stderr"][-500:]))
                    turn = replace(turn, answer=talk.answer)
                finally:
                    for helper in helpers:
                        helper.cancel()
            with suppress(Failure, OSError):  # this only spares the event loop the work of storing them
                kept = await self._ledger.keep_all(talk.printed)
        except LaunchRefused:
            raise
        except (SandboxError, Failure) as error:  # a halt among them
            turn = Turn("interrupted", str(error))
        finally:
            logs = kept or talk.printed
            recorded = self.end(job, turn, talk.given, agent.settle(turn), logs) if talk.given else None
        if recorded:
            await recorded
        return turn

    def end(self, job: Job, turn: Turn, given: Sequence[Mail], effects: Effects, logs: Blobs) -> asyncio.Future[None]:
        """The outcome, the consumption of its mail and its effects are recorded together or not at all."""
        consumed = [each.seq for each in given if turn.consumes_mail]
        data = {"id": job.turn, "outcome": turn.outcome, "detail": turn.detail, "consumed": consumed}
        ended = Fact("turn.ended", job.principal, data, job.run, logs)
        return self.mailboxes.post(effects.mail, job.principal, job.run, [ended, *effects.facts])

    def _judge(self, session: Session, adapter: Adapter, outcome: Outcome, last_words: bytes) -> Turn:
        caller, ending = session.door.caller, adapter.conclude(outcome)
        if caller.calls_left is not None and caller.calls_left < 0:
            return Turn("completed", "it reached agents.max_turns")
        if caller.cut_off_by_budget and adapter.takes_mail:  # some harnesses pass half an answer off as whole
            return Turn("failed", "its answer was cut off", caller.cut_off_by_budget)
        if ending.completed:
            return Turn("completed", "", caller.out_of_budget)
        if adapter.brief.conversation and outcome.cause == "exit" and not caller.has_called:
            # It could not take up its conversation, and would fail in the same way at every turn.
            self._record("turn.conversation", session.job, {"conversation": None})
        detail = f"{ending.detail}\n{last_words.decode(errors='replace')}".strip()
        could_not_start = outcome.exit_code == 127 and b"coral: cannot run" in last_words
        return Turn("failed", detail, caller.out_of_budget or caller.cut_off_by_budget, could_not_start)

    def _record(self, kind: str, job: Job, data: Mapping[str, object]) -> asyncio.Future[None]:
        return self._ledger.append(Fact(kind, job.principal, {"id": job.turn, **data}, job.run))

    def _job(self, agent: Agent, adapter: Adapter) -> Job:
        job, name = agent.job, agent.job.principal.rpartition("/")[2]
        plan = {
            "argv": adapter.argv(),
            "base": agent.base,
            "rewind": agent.rewind,
            "agent": name,
            "files": adapter.files(),
            "skills": adapter.skills_folder,
        }
        # Cached bytecode misses an edit made within the same second.
        env = {
            "PYTHONDONTWRITEBYTECODE": "1",
            **job.command.env,
            **adapter.env(),
            **adapter.brief.options.env,
            "HOME": HOME,
            "CORAL_AGENT_ID": name,
        }
        env["PATH"] = f"{runtime.TARGET}/bin:{env.get('PATH', '$PATH')}"
        inputs = {
            **agent.files,
            "turn.json": json.dumps(plan).encode(),
            "INSTRUCTIONS.md": adapter.brief.instructions.encode(),
        }
        return replace(
            job,
            turn=job.turn or new_id("turn"),
            command=replace(job.command, argv=["coral", "begin-turn"], env=env, cwd=WORKTREE, inputs=inputs),
            volume=job.volume
            or self._launcher.volumes.open(volume_of(job.principal), WORKTREE, HOME, "/notes", "/skills"),
            read_only=(agent.code or self._code, *job.read_only),
        )
