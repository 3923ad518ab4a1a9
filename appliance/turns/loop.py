"""Takes one turn for one agent."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id, volume_of
from appliance.launch import runtime
from appliance.launch.controls import Controls
from appliance.launch.launcher import Job, Launcher, Session
from appliance.ledger.events import Event
from appliance.ledger.writer import Blobs, Fact, Ledger
from appliance.turns.conversation import Conversation
from appliance.turns.events import ConversationNamed, TurnEnded, TurnMailed, TurnOutcome, TurnStarted
from appliance.turns.harnesses.adapter import HOME, WORKTREE, Adapter
from appliance.turns.mail import Mail, Mailboxes
from sandbox.errors import LaunchRefused, SandboxError
from sandbox.spec import Mount, Outcome
from sandbox.volumes import Volumes

CANNOT_RUN = (126, 127)
"""How a shell, and our own wrapper, exit when a program is missing or is not one."""


@dataclass(frozen=True)
class Turn:
    outcome: TurnOutcome
    """An interrupted turn is no fault of the agent's, and its mail is delivered again."""
    detail: str
    budget_refusal: str | None = None
    """Why the turn's last model call was refused or cut off, if that was for a budget."""
    could_not_start: bool = False
    reached_limit: bool = False
    """Whether it failed because its sandbox did."""
    answer: str = ""

    @property
    def out_of_budget(self) -> str | None:
        """Return the budget refusal that cut the turn short.

        A turn that completed in spite of one stands, with its answer and work.
        """
        return self.budget_refusal if self.outcome == "failed" else None

    @property
    def consumes_mail(self) -> bool:
        return self.outcome != "interrupted" and not self.out_of_budget and not self.could_not_start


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
    """The agent's identity, policy, image and door.

    The loop supplies the command, and a volume and turn id if it has none.
    """
    base: str
    """The commit that a new worktree starts from."""
    rewind: Mapping[str, object] | None = None
    """A `commit` to move the worktree to, unless the rewind numbered `seq` has been done."""
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    """Inputs beside the loop's own."""
    silence: float | None = None
    """The seconds for which it may be silent, or 0 for ever. By default, the policy's."""
    is_waiting: Callable[[], bool] = lambda: False
    """Says whether the agent has a reason to be silent."""
    delivery: Delivery | None = None
    """The mail and prompt for this turn. By default the agent gets all its mail, during the turn too."""
    settle: Callable[[Turn], Effects] = lambda _: Effects()
    code: Mount | None = None
    """A driver's own `coral` command."""
    skills: Mapping[str, str] | None = None
    """The digests of those that it is given, for the record."""
    selection: str | None = None
    """The id under which the ledger has those digests."""


class Turns:
    def __init__(
        self, home: Home, ledger: Ledger, controls: Controls, launcher: Launcher, volumes: Volumes, mailboxes: Mailboxes
    ) -> None:
        self._ledger = ledger
        self._controls = controls
        self._launcher = launcher
        self._volumes = volumes
        self._mailboxes = mailboxes
        self._code = runtime.for_agents(home.cache / "code")

    def conversation_of(self, principal: str) -> str | None:
        return self._ledger.setting(f"conversation/{principal}")

    async def take(self, agent: Agent, adapter: Adapter) -> Turn:
        """Take a turn. The agent's mailbox must not be empty. Raises: LaunchRefused, which no retry will mend."""
        job = self._job(agent, adapter)
        turn = Turn("interrupted", "it was stopped")
        exchange = Conversation(adapter, partial(self._record_conversation, job), partial(self._record_mail, job))
        kept: Blobs | None = None
        try:
            async with self._launcher.launch(job, exchange.on_output) as session:
                turn = await self._converse(agent, adapter, exchange, session)
            with suppress(Failure, OSError):  # this only spares the event loop the work of storing them
                kept = await self._ledger.keep_all(exchange.printed)
        except LaunchRefused:
            raise
        except (SandboxError, Failure) as error:  # a halt among them
            turn = Turn("interrupted", str(error))
        finally:
            logs = kept or exchange.printed
            recorded = self.end(job, turn, exchange.given, agent.settle(turn), logs) if exchange.given else None
        if recorded:
            await recorded
        return turn

    async def _converse(self, agent: Agent, adapter: Adapter, exchange: Conversation, session: Session) -> Turn:
        job = session.job
        delivery = agent.delivery
        exchange.given += delivery.mail if delivery else self._mailboxes.waiting(job.principal)
        started = TurnStarted(
            id=str(job.turn),
            sandbox=session.sandbox.name,
            mail=[each.seq for each in exchange.given],
            skills=None if agent.skills is None else dict(agent.skills),
            selection=agent.selection,
        )
        await self._record(started, job)
        silence = self._controls.effective(job.policy).silence if agent.silence is None else agent.silence
        helpers = [
            asyncio.create_task(exchange.send_input(session, self._mailboxes, delivery.prompt if delivery else None)),
            asyncio.create_task(exchange.watch(session, silence, agent.is_waiting)),
        ]
        try:
            return replace(self._judge(session, adapter, await session.wait(), exchange), answer=exchange.answer)
        finally:
            for helper in helpers:
                helper.cancel()

    def end(self, job: Job, turn: Turn, given: Sequence[Mail], effects: Effects, logs: Blobs) -> asyncio.Future[None]:
        """Record the outcome, the consumption of its mail and its effects, together or not at all."""
        numbers = [each.seq for each in given]
        ended = TurnEnded(
            id=str(job.turn),
            outcome=turn.outcome,
            detail=turn.detail,
            consumed=numbers if turn.consumes_mail else [],
            unread=numbers if turn.could_not_start else None,
        )
        facts = [Fact(ended, job.principal, job.run, logs), *effects.facts]
        return self._mailboxes.post(effects.mail, job.principal, job.run, facts)

    def _judge(self, session: Session, adapter: Adapter, outcome: Outcome, exchange: Conversation) -> Turn:
        caller = session.door.caller
        ending = adapter.conclude(outcome)
        if caller.calls_left is not None and caller.calls_left < 0:
            return Turn("completed", "it reached agents.max_turns")
        if caller.cut_off_by_budget and adapter.takes_mail:  # some harnesses pass half an answer off as whole
            return Turn("failed", "its answer was cut off", caller.cut_off_by_budget)
        if ending.completed:
            return Turn("completed", "", caller.out_of_budget)
        could_not_start = outcome.exit_code in CANNOT_RUN and not caller.has_called and not exchange.logs["stdout"]
        if adapter.config.conversation and outcome.cause == "exit" and not caller.has_called and not could_not_start:
            # It could not take up its conversation, and would fail in the same way at every turn.
            self._record_conversation(session.job, None)
        stderr_tail = exchange.logs["stderr"][-500:].decode(errors="replace") if self._ledger.keeps_bodies else ""
        detail = f"{ending.detail}\n{stderr_tail}".strip()
        refusal = caller.out_of_budget or caller.cut_off_by_budget
        return Turn("failed", detail, refusal, could_not_start, reached_limit=outcome.cause != "exit")

    def _record_conversation(self, job: Job, name: str | None) -> None:
        self._record(ConversationNamed(id=str(job.turn), conversation=name), job)

    def _record_mail(self, job: Job, mail: Sequence[Mail]) -> None:
        self._record(TurnMailed(id=str(job.turn), mail=[each.seq for each in mail]), job)

    def _record(self, event: Event, job: Job) -> asyncio.Future[None]:
        return self._ledger.append(Fact(event, job.principal, job.run))

    def _job(self, agent: Agent, adapter: Adapter) -> Job:
        job = agent.job
        name = agent.job.principal.rpartition("/")[2]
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
            **adapter.config.options.env,
            "HOME": HOME,
            "CORAL_AGENT_ID": name,
        }
        env["PATH"] = f"{runtime.TARGET}/bin:{env.get('PATH', '$PATH')}"
        inputs = {
            **agent.files,
            "turn.json": json.dumps(plan).encode(),
            "INSTRUCTIONS.md": adapter.config.instructions.encode(),
        }
        return replace(
            job,
            turn=job.turn or new_id("turn"),
            command=replace(job.command, argv=["coral", "begin-turn"], env=env, cwd=WORKTREE, inputs=inputs),
            volume=job.volume or self._volumes.open(volume_of(job.principal), WORKTREE, HOME, "/notes", "/skills"),
            read_only=(agent.code or self._code, *job.read_only),
        )
