"""The agent API: what `coral` asks for at a harness's door. Nothing here accepts a score."""

import asyncio
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from appliance.caller import Caller
from appliance.door.door import Routes
from appliance.errors import BadInput, Failure
from appliance.ledger.reader import Row
from appliance.repos import rules
from appliance.runs.attempts import Attempts, Submission
from appliance.runs.plan import Plan

Q = TypeVar("Q", bound=BaseModel)
SHOWN = ("id", "commit", "base", "agent", "title", "time", "status", "score", "feedback", "budget_class", "separation")


class Submit(BaseModel):
    commit: str = Field(pattern="^[0-9a-f]{40}$")
    base: str
    index: int = Field(gt=0)
    """The body is a pack's index of this size, and then the pack."""
    title: str
    tune: bool = False


class Show(BaseModel):
    name: str
    wait: bool = False
    diff: bool = False
    logs: bool = False


class Search(BaseModel):
    agent: str | None = None
    search: str | None = None
    recent: bool = False
    limit: int = Field(20, ge=1, le=1000)


class Pack(BaseModel):
    commit: str
    have: str | None = None


def query(model: type[Q], request: web.BaseRequest) -> Q:
    try:
        return model.model_validate(dict(request.query))
    except ValidationError as invalid:
        raise BadInput("; ".join(f"{error['loc'][0]}: {error['msg']}" for error in invalid.errors())) from None


def shown(attempt: Row) -> Row:
    return {key: attempt[key] for key in SHOWN}


class AgentApi:
    def __init__(self, plan: Plan, attempts: Attempts, agent: str) -> None:
        self._plan, self._attempts, self._agent = plan, attempts, agent
        self._one_at_a_time = asyncio.Lock()  # Git work is heavy, and one agent must not fill the threads with it

    def routes(self) -> Routes:
        return {
            "POST /coral/attempts": self._submit,
            "GET /coral/attempts": self._list,
            "GET /coral/attempt": self._show,
            "GET /coral/pack": self._pack,
        }

    async def _submit(self, caller: Caller, request: web.BaseRequest) -> web.Response:
        try:
            # A task of its own, so that hanging up cannot start a second check beside the first.
            return web.json_response(shown(await asyncio.shield(caller.spawn(self._receive(caller, request)))))
        except Failure as refusal:
            await caller.refuse("attempt.refused", reason=str(refusal))
            raise

    async def _receive(self, caller: Caller, request: web.BaseRequest) -> Row:
        asked, size = query(Submit, request), request.content_length or 0
        if not asked.index < size <= rules.MAX_PACK_BYTES:
            raise BadInput(f"a submission is at most {rules.MAX_PACK_BYTES >> 20} MiB; list large files in .gitignore")
        async with self._one_at_a_time:
            self._attempts.check_open(self._agent, asked.tune)
            if not caller.ledger.has_room() or not caller.count_requests(size >> 16):
                raise Failure("there is no room for more submissions")
            with self._attempts.store.incoming() as packs:
                for name, left in (("pack-1.idx", asked.index), ("pack-1.pack", size - asked.index)):
                    with (packs / name).open("wb") as file:
                        while left and (chunk := await request.content.read(min(left, 1 << 20))):
                            left -= file.write(chunk)
                return await self._attempts.submit(
                    Submission(self._agent, asked.commit, asked.base, asked.title, asked.tune), packs
                )

    async def _list(self, caller: Caller, request: web.BaseRequest) -> web.Response:
        asked = query(Search, request)
        if not self._plan.task.config.sharing.attempts:
            asked.agent = self._agent if asked.agent in (None, self._agent) else ""
        return web.json_response(list(map(shown, caller.ledger.attempts(self._plan.id, **asked.model_dump()))))

    async def _show(self, caller: Caller, request: web.BaseRequest) -> web.Response:
        asked = query(Show, request)
        attempt = self._attempts.find(self._agent, asked.name)
        if asked.wait and (pending := self._attempts.pending.get(attempt["id"])):
            await pending[1].wait()
            attempt = self._attempts.find(self._agent, attempt["id"])
        answer = shown(attempt)
        if asked.diff:
            async with self._one_at_a_time:
                answer["diff"] = await asyncio.to_thread(self._attempts.store.patch, attempt["base"], attempt["commit"])
        if asked.logs and attempt["graded"]:
            answer["logs"] = {
                name: (caller.ledger.blob(digest) or b"").decode(errors="replace")
                for name, digest in caller.ledger.event(attempt["graded"])["blobs"].items()
                if name.startswith("eval_logs/") or (name == "candidate" and not self._plan.task.hidden)
            }
        return web.json_response(answer)

    async def _pack(self, _caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        asked, store = query(Pack, request), self._attempts.store
        commit = self._attempts.visible_commit(self._agent, asked.commit)
        have = asked.have and self._attempts.visible_commit(self._agent, asked.have)
        async with self._one_at_a_time:
            with store.incoming() as folder:
                response = web.FileResponse(await asyncio.to_thread(store.pack, commit, have, folder))
                await response.prepare(request)
                return response
