"""Takes one turn for one agent."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id
from appliance.launch import runtime
from appliance.launch.controls import Interrupted
from appliance.launch.launcher import Job, Launcher, Session
from appliance.ledger.writer import Fact
from appliance.turns.harnesses.adapter import HOME, WORKTREE, Adapter
from appliance.turns.mail import Mail, Mailboxes, as_prompt
from sandbox.errors import LaunchRefused, SandboxError
from sandbox.live import Stream

MAX_LINE = 32 << 20
MAX_LOG = 8 << 20


@dataclass(frozen=True)
class Agent:
    job: Job
    """Its identity, policy, image and door. The loop supplies the command and the volume."""
    base: str
    """The commit that a new worktree starts from."""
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


class Conversation:
    """Carries messages between an adapter and its harness."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.logs = {"stdout": bytearray(), "stderr": bytearray()}
        self.last_heard = time.monotonic()
        self._line = bytearray()
        self._stirred = asyncio.Event()

    async def hear(self, stream: Stream, data: bytes) -> None:
        self.last_heard, log = time.monotonic(), self.logs[stream]
        log += data
        del log[:-MAX_LOG]
        if stream != "stdout" or not self.adapter.takes_mail:
            return
        first, *rest = data.split(b"\n")
        self._line += first if len(self._line) < MAX_LINE else b""
        for part in rest:
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                self.adapter.receive(json.loads(self._line))
            self._line[:] = part
        self._stirred.set()

    async def speak(self, session: Session, mailboxes: Mailboxes, given: list[Mail]) -> None:
        """Send what the adapter has to say, and mail as it comes. `given` grows with what was passed on."""
        arrival = None
        try:
            while True:
                self._stirred.clear()
                if self.adapter.takes_mail and not arrival:
                    arrival = asyncio.create_task(mailboxes.until_urgent(session.job.principal, given[-1].seq))
                    arrival.add_done_callback(lambda _: self._stirred.set())
                if (
                    arrival
                    and arrival.done()
                    and not self.adapter.finished
                    and self.adapter.deliver(as_prompt(arrival.result()))
                ):
                    given += arrival.result()
                    arrival = None
                    self._stirred.set()
                data, finished = bytes(self.adapter.outbox), self.adapter.finished
                self.adapter.outbox.clear()
                await session.sandbox.write(data)
                if finished:
                    return await session.sandbox.close_stdin()
                await self._stirred.wait()
        finally:
            if arrival:
                arrival.cancel()

    async def watch_for_stall(self, session: Session, agent: Agent) -> None:
        requests = 0
        while agent.stall_seconds:
            await asyncio.sleep(self.last_heard + agent.stall_seconds - time.monotonic())
            caller = session.door.caller
            if agent.is_waiting() or caller.requests > requests or caller.held_bytes:
                self.last_heard, requests = time.monotonic(), caller.requests
            elif time.monotonic() >= self.last_heard + agent.stall_seconds:
                return session.end("silence")


class Turns:
    def __init__(self, home: Home, launcher: Launcher) -> None:
        self._launcher, self._ledger = launcher, launcher.ledger
        self._code = runtime.for_agents(home.cache / "code")
        self.mailboxes = Mailboxes(launcher.ledger)

    def conversation_of(self, principal: str) -> str | None:
        return self._ledger.setting(f"conversation/{principal}")

    async def take(self, agent: Agent, adapter: Adapter) -> Turn:
        """The agent's mailbox must not be empty. Raises: LaunchRefused, which no retry will mend."""
        job, talk = self._job(agent, adapter), Conversation(adapter)
        given: list[Mail] = []
        turn = Turn("interrupted", "it was stopped")
        try:
            async with self._launcher.launch(job, talk.hear) as session:
                given += self.mailboxes.waiting(job.principal)
                await self._record(
                    "turn.started", job, {"sandbox": session.sandbox.name, "mail": [each.seq for each in given]}
                )
                adapter.begin(as_prompt(given))
                helpers = [
                    asyncio.create_task(work)
                    for work in (talk.speak(session, self.mailboxes, given), talk.watch_for_stall(session, agent))
                ]
                try:
                    ending = adapter.conclude(await session.wait())
                finally:
                    for helper in helpers:
                        helper.cancel()
                last_words = "" if ending.completed else talk.logs["stderr"][-500:].decode(errors="replace").strip()
                detail = f"{ending.detail}\n{last_words}".strip()
                turn = Turn("completed" if ending.completed else "failed", detail, session.door.caller.out_of_budget)
        except LaunchRefused:
            raise
        except (Interrupted, SandboxError, Failure) as error:
            turn = Turn("interrupted", str(error))
        finally:
            if given:
                data = {
                    "outcome": turn.outcome,
                    "detail": turn.detail,
                    "conversation": adapter.conversation
                    and str(adapter.conversation)[:200].encode(errors="replace").decode(),
                    "consumed": [
                        each.seq for each in given if turn.outcome != "interrupted" and not turn.out_of_budget
                    ],
                }
                recorded = self._record(
                    "turn.ended", job, data, {name: bytes(log) for name, log in talk.logs.items() if log}
                )
        if given:
            await recorded
        return turn

    def _record(
        self, kind: str, job: Job, data: Mapping[str, object], logs: Mapping[str, bytes] | None = None
    ) -> asyncio.Future[None]:
        return self._ledger.append(Fact(kind, job.principal, {"id": job.turn, **data}, job.run, logs or {}))

    def _job(self, agent: Agent, adapter: Adapter) -> Job:
        job, name = agent.job, agent.job.principal.rpartition("/")[2]
        plan = {
            "argv": adapter.argv(),
            "base": agent.base,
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
            volume=self._launcher.volumes.open(job.principal.replace("/", "."), WORKTREE, HOME),
            read_only=(self._code, *job.read_only),
        )
