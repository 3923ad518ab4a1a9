"""One pass through a workflow's script, in its sandbox, and what its door serves."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from aiohttp import web
from pydantic import Field, JsonValue
from pydantic_core import to_json

from appliance import workers
from appliance.caller import Caller
from appliance.documents import Model
from appliance.door.door import Handler, Routes
from appliance.door.serving import body_of, parsed
from appliance.errors import BadInput, Failure, NotFound
from appliance.launch import rooms, runtime
from appliance.launch.controls import Interrupted
from appliance.launch.images import BASE
from appliance.launch.launcher import Job
from appliance.parts import Parts
from appliance.work.driver import Ending
from appliance.workflows import questions
from appliance.workflows.agents import Agents
from appliance.workflows.children import Call, Children, Fatal, Step
from appliance.workflows.events import WorkflowBegan, WorkflowLogged
from appliance.workflows.history import History
from appliance.workflows.plan import Label, Plan
from sandbox.errors import SandboxError
from sandbox.live import Capture
from sandbox.spec import INPUTS, Command

M = TypeVar("M", bound=Model)
MAX_BODY = 2 << 20
MAX_VALUES = 250_000


class Beginning(Model):
    name: Label | None


class Note(Model):
    text: str = Field(max_length=2000)
    is_phase: bool = False


class Merge(Model):
    base: str
    tips: list[str]


class Saved(Model):
    name: Label


class Finish(Model):
    commit: str
    result: JsonValue = None
    code: Annotated[str, Field(pattern="^[A-Z_]{1,40}$")] | None = None
    detail: str = Field("", max_length=4000)


class Execution:
    def __init__(self, plan: Plan, parts: Parts, agents: Agents) -> None:
        self._plan = plan
        self._agents = agents
        self._ledger = parts.ledger
        self._launcher = parts.launcher
        self._images = parts.images
        self._history = History.of(parts.home, plan.id)
        self.children = Children(plan, parts, agents)
        self._commits = {plan.setup.seed}
        self._open: set[str] = set()
        self._ending: Ending | None = None

    async def run(self) -> Ending | None:
        """Run the script and return how it ended, or None if it was interrupted and should run again."""
        output = Capture()
        try:
            async with self._agents.unpacked(self._plan.id, self._plan.setup.seed) as source:
                outcome = await self._launcher.run(await self._job(source), output)
            self._end(Ending("failed", "SCRIPT_ERROR", f"the script {outcome}"))
        except Interrupted:
            pass
        if not self._ending:
            return None
        logs = {name: bytes(log) for name, log in vars(output).items() if log}
        return replace(self._ending, blobs=await self._ledger.keep_all({**self._ending.blobs, **logs}))

    async def _job(self, source: Path) -> Job:
        plan = self._plan
        policy = self._plan.budgeted.policy
        given = {"seed": plan.setup.seed, "tokens": policy.run_budget.tokens}
        given |= plan.model_dump(include={"id", "script", "name", "args", "tiers"})
        command = Command(
            runtime.python("appliance.workflows.guest.script"),
            {"PYTHONHASHSEED": "0"},  # or sets would be in another order each time, and prompts made from them too
            f"{INPUTS}/source",
            {"workflow.json": json.dumps(given).encode(), "source": source},
        )
        return Job(
            f"{plan.id}/script",
            "script",
            policy,
            await self._images.resolve(BASE, lambda _: None),
            command,
            plan.id,
            read_only=(self._agents.code,),
            routes=self._routes(),
            keeps={rooms.CHILDREN: ("harness",)},
            lasting=True,
        )

    def _routes(self) -> Routes:
        return {
            "POST /coral/begin": self._route(Beginning, self._begin),
            "POST /coral/agent": self._route(Call, self._agent),
            "POST /coral/checkpoint": self._route(questions.Question, self._question),
            "POST /coral/merge": self._route(Merge, self._merge),
            "POST /coral/log": self._route(Note, self._log),
            "POST /coral/saved": self._route(Saved, self._saved),
            "POST /coral/finish": self._route(Finish, self._finish),
        }

    def _route(self, model: type[M], answer: Callable[[Caller, M], Awaitable[Any]]) -> Handler:
        async def serve(caller: Caller, request: web.BaseRequest) -> web.Response:
            asked = parsed(model, request, await body_of(request, MAX_BODY, MAX_VALUES))
            key = asked.key if isinstance(asked, Step) else None
            if key in self._open or self._ending:
                raise BadInput("this step is being taken already, or the workflow has ended")
            if key:
                self._open.add(key)
            try:
                return web.json_response(await answer(caller, asked))
            except Fatal as fatal:
                self._end(Ending("aborted" if fatal.code == questions.ABORTED else "failed", fatal.code, str(fatal)))
                caller.end("stopped")
                raise
            finally:
                self._open -= {key}

        return serve

    def _end(self, ending: Ending) -> None:
        self._ending = self._ending or ending

    def _known(self, *commits: str) -> None:
        if not self._commits.issuperset(commits):
            raise BadInput("that is not a commit of this workflow")

    async def _begin(self, caller: Caller, asked: Beginning) -> None:
        await caller.record(WorkflowBegan(name=asked.name))

    async def _log(self, caller: Caller, asked: Note) -> None:
        await caller.record(WorkflowLogged(text=asked.text, is_phase=asked.is_phase))

    async def _agent(self, _caller: Caller, call: Call) -> dict[str, Any]:
        self._known(call.base)
        try:
            entry = await self.children.call(call)
        except (Fatal, BadInput):
            raise
        except (Failure, SandboxError) as error:  # ours, so the script must not take it for the child's
            if not self._ledger.has_room():
                raise
            raise Fatal("AGENT_UNAVAILABLE", str(error)) from None
        self._commits.add(entry["commit"])
        return entry

    async def _question(self, caller: Caller, question: questions.Question) -> dict[str, Any]:
        return await questions.ask(caller.ledger, self._plan, question)

    async def _merge(self, caller: Caller, asked: Merge) -> str:
        self._known(asked.base, *asked.tips)
        commit = await workers.run(self._history.merge, asked.base, list(dict.fromkeys(asked.tips)))
        self._commits.add(commit)
        return commit

    async def _saved(self, caller: Caller, asked: Saved) -> str:
        if script := caller.ledger.setting(f"workflow/{asked.name}"):
            return script
        raise NotFound(f"there is no saved workflow {asked.name}; `appliance workflow save` makes one")

    async def _finish(self, _caller: Caller, asked: Finish) -> None:
        self._known(asked.commit)
        result = self._agents.results.blobs(self._plan.id, "result", to_json(asked.result, inf_nan_mode="null"))
        self._end(Ending("failed" if asked.code else "completed", asked.code, asked.detail, asked.commit, result))
