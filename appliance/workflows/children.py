"""A workflow's calls of `agent`: replayed from the journal, or else answered by a child and then journalled.

A call's key covers what it asks and the entry that came before it in its branch of the script. So it is
replayed only if all that led up to it was, and the order in which parallel branches finish does not matter.
"""

import asyncio
import json
from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated, Any

from pydantic import Field, JsonValue

from appliance.documents import Model
from appliance.errors import Failure
from appliance.gateway import calls
from appliance.ids import new_id, volume_of
from appliance.launch import rooms
from appliance.ledger.reader import Row
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.turns.mail import Mail
from appliance.work.agents import Blocked
from appliance.workflows import prompts, schemas
from appliance.workflows.agents import Agents, AgentSpec
from appliance.workflows.events import ChildEnded, ChildStarted, JournalWritten
from appliance.workflows.guest.requirements import UNMET
from appliance.workflows.plan import Label, Plan, Prompt, with_time_limit

REPAIRS = 2
UNFINISHED = "SELECT * FROM children WHERE run = ? AND key = ? AND state IN ('running', 'cancelled') ORDER BY -number"


class Fatal(Failure):
    """Ends the workflow. The script cannot catch it."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class Step(Model):
    after: Annotated[str, Field(max_length=64)]
    """The journal entry that came before it."""

    @property
    def key(self) -> str:
        """Return the step's key in the journal. The timeout, retries and label are no part of it."""
        asked = self.model_dump(exclude={"label", "timeout", "retries"})
        return sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


class Environment(Model):
    executable: Label = "python3"
    package: Label | None = None
    version: Label | None = None


class Call(Step):
    prompt: Prompt
    base: str
    label: Label | None = None
    phase: Label | None = None
    model: Label | None = None
    skill: Annotated[str, Field(pattern=r"^[a-z0-9]+([-/][a-z0-9]+)*$")] | None = None
    shape: dict[str, JsonValue] | None = Field(None, alias="schema")
    environment: Environment | None = None
    timeout: float | None = Field(None, ge=1)
    retries: int = Field(0, ge=0, le=3)

    @property
    def text(self) -> str:
        prompt = f"/skill:{self.skill} {self.prompt}" if self.skill else self.prompt
        return prompt if self.shape is None else prompts.with_schema(prompt, self.shape)


@dataclass(frozen=True)
class Answer:
    value: Any = None
    failure: str | None = None
    commit: str | None = None


class Children:
    def __init__(self, plan: Plan, parts: Parts, agents: Agents) -> None:
        self._plan = plan
        self._setup = plan.budgeted
        self._agents = agents
        self._ledger = parts.ledger
        self._mailboxes = parts.mailboxes
        self._volumes = parts.volumes
        self._skills = parts.skills
        self._slots = asyncio.Semaphore(plan.limits.concurrency)
        self._calls = 0
        self._draining = False
        self._valid_schemas: set[str] = set()

    async def drain(self) -> None:
        """Wait for the running children, and let no more begin."""
        self._draining = True
        for _ in range(self._plan.limits.concurrency):
            await self._slots.acquire()

    async def call(self, call: Call) -> Row:
        """Return the journal's entry, with its result."""
        self._count()
        if entry := self._entry(call.key):
            return entry
        async with self._slots:
            if not self._draining:
                await self._answer(call)
        return self._entry(call.key) or await asyncio.Future[Row]()  # if it is draining, the script gets no further

    def _count(self) -> None:
        self._calls += 1
        if self._calls > self._plan.limits.calls:
            raise Fatal("CALL_LIMIT", f"the workflow called for more than {self._plan.limits.calls} agents")

    def _entry(self, key: str) -> Row | None:
        """Return the journal's entry for a key, or None if there is none or its result was purged."""
        row = self._ledger.row('SELECT id, "commit", tokens FROM journal WHERE run = ? AND key = ?', self._plan.id, key)
        result = self._agents.results.read(row["id"], "result") if row else None
        return row | {"result": json.loads(result)} if row and result else None

    async def _answer(self, call: Call) -> None:
        await self._check(call)
        tokens = 0
        for left in range(call.retries, -1, -1):
            spec = await self._child_spec(call)
            try:
                answer = await self._converse(spec, call)
            except Blocked as blocked:
                if blocked.cause == "budget":
                    raise Fatal("TOKEN_BUDGET", str(blocked)) from None
                raise
            tokens += calls.spent(self._ledger, spec.principal).tokens
            if answer.failure and left:
                await self._end(spec, answer.failure)
                self._count()
                continue
            entry = JournalWritten(
                id=new_id("entry", 12),
                key=call.key,
                child=spec.principal,
                ok=not answer.failure,
                commit=answer.commit or call.base,
                tokens=tokens,
            )
            result = self._agents.results.blobs(spec.run, "result", json.dumps(answer.value).encode())
            await self._end(spec, answer.failure, Fact(entry, "appliance", spec.run, result))
            return

    async def _check(self, call: Call) -> None:
        """Check the call's skill and schema before any model is paid for it."""
        skills = self._skills
        if call.skill:
            await skills.inject(skills.select(self._setup.mode), f"/skill:{call.skill}", strict=True)
        if call.shape is not None and (text := json.dumps(call.shape)) not in self._valid_schemas:
            if problem := (await schemas.check(call.shape, None)).problem:
                raise Fatal("INVALID_SCHEMA", problem)
            self._valid_schemas.add(text)

    async def _child_spec(self, call: Call) -> AgentSpec:
        """Start a new child, or resume the one that was cut short at this call."""
        run = self._plan.id
        unfinished = self._ledger.row(UNFINISHED, run, call.key)
        if unfinished and self._volumes.exists(volume_of(unfinished["principal"])):
            number = unfinished["number"]
            mail = []
        else:
            number = self._ledger.value("SELECT count(*) + 1 FROM children WHERE run = ?", run)
            mail = [Mail(f"{run}/child-{number}", "request", call.text)]
        described = call.model_dump(include={"label", "phase", "base", "model"})
        started = ChildStarted(id=f"{run}/child-{number}", number=number, key=call.key, **described)
        await self._mailboxes.post(mail, f"{run}/script", run, [Fact(started, f"{run}/script", run)])
        changes = {
            "model": call.model or self._setup.model,
            "policy": with_time_limit(self._setup.policy, call.timeout),
        }
        environment = call.environment.model_dump() if call.environment else {}
        return AgentSpec(started.id, self._setup.model_copy(update=changes), call.base, environment, rooms.CHILDREN)

    async def _converse(self, spec: AgentSpec, call: Call) -> Answer:
        while True:
            reply = await self._agents.reply(spec)
            if call.environment and reply.detail.startswith(UNMET):
                await self._end(spec, reply.detail)
                raise Fatal("ENVIRONMENT_MISMATCH", reply.detail)
            if reply.outcome != "completed" or not (reply.answer or call.shape is not None):
                return Answer(failure=reply.detail or "it gave no answer")
            if call.shape is None:
                return Answer(reply.answer, commit=reply.commit)
            verdict = await schemas.check(call.shape, reply.answer or "")
            if not verdict.problem:
                return Answer(verdict.value, commit=reply.commit)
            if verdict.schema_is_wrong or reply.turns > REPAIRS:
                await self._end(spec, verdict.problem)
                code = "INVALID_SCHEMA" if verdict.schema_is_wrong else "SCHEMA_NONCOMPLIANCE"
                raise Fatal(code, f"the answer of {spec.principal} cannot be used: {verdict.problem}")
            repair = Mail(spec.principal, "repair", prompts.repair(verdict.problem, call.shape))
            await self._mailboxes.post([repair], "appliance", spec.run)

    async def _end(self, spec: AgentSpec, failure: str | None, *along_with: Fact) -> None:
        ended = ChildEnded(id=spec.principal, state="failed" if failure else "completed", detail=failure or "")
        await self._ledger.append(Fact(ended, "appliance", spec.run), *along_with)
        await self._volumes.remove(volume_of(spec.principal))
