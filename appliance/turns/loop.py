"""Takes one turn for one agent."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id
from appliance.launch import runtime
from appliance.launch.launcher import Job, Launcher, Session
from appliance.ledger.writer import Fact
from appliance.turns.conversation import Conversation
from appliance.turns.harnesses.adapter import HOME, WORKTREE, Adapter
from appliance.turns.mail import Mailboxes
from sandbox.errors import LaunchRefused, SandboxError
from sandbox.spec import Outcome


@dataclass(frozen=True)
class Agent:
    job: Job
    """Its identity, policy, image and door. The loop supplies the command and the volume."""
    base: str
    """The commit that a new worktree starts from."""
    rewind: Mapping[str, object] | None = None
    """A `commit` to move the worktree to, unless the rewind numbered `seq` has been done."""
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    """Inputs beside the loop's own."""
    stall_seconds: float = 0
    is_waiting: Callable[[], bool] = lambda: False
    """Whether it has a reason to be silent."""


@dataclass(frozen=True)
class Turn:
    outcome: Literal["completed", "failed", "interrupted"]
    """An interrupted turn is no fault of the agent's, and its mail is delivered again."""
    detail: str
    out_of_budget: str | None = None
    could_not_start: bool = False


class Turns:
    def __init__(self, home: Home, launcher: Launcher) -> None:
        self._launcher, self._ledger = launcher, launcher.ledger
        self._code = runtime.for_agents(home.cache / "code")
        self.mailboxes = Mailboxes(launcher.ledger)

    def conversation_of(self, principal: str) -> str | None:
        return self._ledger.setting(f"conversation/{principal}")

    async def take(self, agent: Agent, adapter: Adapter) -> Turn:
        """The agent's mailbox must not be empty. Raises: LaunchRefused, which no retry will mend."""
        job, turn = self._job(agent, adapter), Turn("interrupted", "it was stopped")
        talk = Conversation(adapter, lambda name: self._record("turn.conversation", job, {"conversation": name}))
        try:
            async with self._launcher.launch(job, talk.hear) as session:
                talk.given += self.mailboxes.waiting(job.principal)
                await self._record(
                    "turn.started", job, {"sandbox": session.sandbox.name, "mail": [m.seq for m in talk.given]}
                )
                chores = talk.speak(session, self.mailboxes), talk.watch(session, agent.stall_seconds, agent.is_waiting)
                helpers = list(map(asyncio.create_task, chores))
                try:
                    turn = self._judge(session, adapter, await session.wait(), bytes(talk.logs["stderr"][-500:]))
                finally:
                    for helper in helpers:
                        helper.cancel()
        except LaunchRefused:
            raise
        except (SandboxError, Failure) as error:  # a halt among them
            turn = Turn("interrupted", str(error))
        finally:
            consumed = [] if turn.outcome == "interrupted" or turn.out_of_budget else [m.seq for m in talk.given]
            data = {"outcome": turn.outcome, "detail": turn.detail, "consumed": consumed}
            logs = {name: bytes(log) for name, log in talk.logs.items() if log}
            recorded = self._record("turn.ended", job, data, logs) if talk.given else None
        if recorded:
            await recorded
        return turn

    def _judge(self, session: Session, adapter: Adapter, outcome: Outcome, last_words: bytes) -> Turn:
        caller, ending = session.door.caller, adapter.conclude(outcome)
        if caller.calls_left is not None and caller.calls_left < 0:
            return Turn("completed", "it reached agents.max_turns")
        if ending.completed:
            return Turn("completed", "", caller.out_of_budget)
        if adapter.brief.conversation and outcome.cause == "exit" and not caller.has_called:
            # It could not take up its conversation, and would fail in the same way at every turn.
            self._record("turn.conversation", session.job, {"conversation": None})
        detail = f"{ending.detail}\n{last_words.decode(errors='replace')}".strip()
        return Turn(
            "failed", detail, caller.out_of_budget, outcome.exit_code == 127 and b"coral: cannot run" in last_words
        )

    def _record(
        self, kind: str, job: Job, data: Mapping[str, object], logs: Mapping[str, bytes] | None = None
    ) -> asyncio.Future[None]:
        return self._ledger.append(Fact(kind, job.principal, {"id": job.turn, **data}, job.run, logs or {}))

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
            turn=new_id("turn"),
            command=replace(job.command, argv=["coral", "begin-turn"], env=env, cwd=WORKTREE, inputs=inputs),
            volume=self._launcher.volumes.open(job.principal.replace("/", "."), WORKTREE, HOME, "/notes", "/skills"),
            read_only=(self._code, *job.read_only),
        )
