"""The agent API: what `coral` asks for at a harness's door. Nothing here accepts a score."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from appliance.caller import Caller
from appliance.door.door import Handler, Routes
from appliance.errors import BadInput, Failure
from appliance.ledger.reader import Row
from appliance.repos import rules
from appliance.runs import heartbeats, intake
from appliance.runs.attempts import Attempts
from appliance.runs.knowledge import Kind, Knowledge, Publication
from appliance.runs.view import View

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


class Shared(BaseModel):
    kind: Kind
    name: str | None = None
    search: str | None = None
    version: int | None = None


def parsed(model: type[Q], request: web.BaseRequest, body: bytes | None = None) -> Q:
    try:
        return model.model_validate(dict(request.query)) if body is None else model.model_validate_json(body)
    except ValidationError as invalid:
        raise BadInput("; ".join(f"{error['loc']}: {error['msg']}" for error in invalid.errors()[:5])) from None


def shown(attempt: Row) -> Row:
    return {key: attempt[key] for key in SHOWN}


class AgentApi:
    def __init__(self, view: View, attempts: Attempts) -> None:
        self._view, self._attempts, self._store = view, attempts, attempts.store
        self._knowledge = Knowledge(view, attempts.store)
        self._one_at_a_time = asyncio.Lock()

    def routes(self) -> Routes:
        heavy = {
            "POST attempts": self._submit,
            "GET attempts": self._list,
            "GET pack": self._pack,
            "GET parent": self._parent,
            "GET published": self._published,
            "POST published": self._publish,
            "GET shared": self._listing,
            "GET shared/files": self._files,
            "GET shared/history": self._history,
            "GET heartbeats": self._heartbeats,
            "POST heartbeats": self._change_heartbeats,
        }
        routes = {name.replace(" ", " /coral/"): self._in_turn(handle) for name, handle in heavy.items()}
        return routes | {"GET /coral/attempt": self._show}

    def _in_turn(self, handle: Callable[[Caller, web.BaseRequest], Awaitable[Any]]) -> Handler:
        """One agent must not fill the supervisor's threads or memory, even by hanging up and asking again."""

        async def serve(caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
            await self._one_at_a_time.acquire()
            task = caller.spawn(answer(caller, request))
            task.add_done_callback(lambda _: self._one_at_a_time.release())
            return await asyncio.shield(task)

        async def answer(caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
            result = await handle(caller, request)
            return result if isinstance(result, web.StreamResponse) else web.json_response(result)

        return serve

    async def _submit(self, caller: Caller, request: web.BaseRequest) -> Row:
        asked, size = parsed(Submit, request), request.content_length or 0
        try:
            if not asked.index < size <= rules.MAX_PACK_BYTES:
                raise BadInput(
                    f"a submission is at most {rules.MAX_PACK_BYTES >> 20} MiB; list large files in .gitignore"
                )
            intake.check_open(self._attempts, self._view, asked.tune)
            if not caller.ledger.has_room() or not caller.count_requests(size >> 16):
                raise Failure("there is no room for more submissions")
            with self._store.incoming() as packs:
                for name, left in (("pack-1.idx", asked.index), ("pack-1.pack", size - asked.index)):
                    with (packs / name).open("wb") as file:
                        while left and (chunk := await request.content.read(min(left, 1 << 20))):
                            left -= file.write(chunk)
                submission = intake.Submission(asked.commit, asked.base, asked.title, asked.tune)
                return shown(await intake.accept(self._attempts, self._view, submission, packs))
        except Failure as refusal:
            await caller.refuse("submission.refused", reason=str(refusal))
            raise

    async def _list(self, caller: Caller, request: web.BaseRequest) -> list[Row]:
        asked = parsed(Search, request).model_dump()
        return list(map(shown, caller.ledger.attempts(self._view.plan.id, among=self._view.authors, **asked)))

    async def _show(self, caller: Caller, request: web.BaseRequest) -> web.Response:
        asked = parsed(Show, request)
        attempt = self._view.attempt(asked.name)
        if asked.wait and (pending := self._attempts.pending.get(attempt["id"])):
            await pending[1].wait()
            attempt = self._view.attempt(attempt["id"])
        answer = shown(attempt)
        if asked.diff:
            async with self._one_at_a_time:
                answer["diff"] = await asyncio.to_thread(self._store.patch, attempt["base"], attempt["commit"])
        if asked.logs and attempt["graded"]:
            answer["logs"] = {
                name: log.decode(errors="replace")
                for name, log in caller.ledger.blobs_of(attempt["id"]).items()
                if name.startswith("eval_logs/") or (name == "candidate" and not self._view.plan.task.hidden)
            }
        return web.json_response(answer)

    async def _parent(self, caller: Caller, request: web.BaseRequest) -> str:
        parent = self._view.parent(parsed(Pack, request).commit)
        await caller.record("commit.fetched", {"commit": parent})
        return parent

    async def _pack(self, caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        asked = parsed(Pack, request)
        commit, have = self._view.commit(asked.commit), asked.have and self._view.commit(asked.have)
        await caller.record("commit.fetched", {"commit": commit})
        with self._store.incoming() as folder:
            pack = await asyncio.to_thread(self._store.pack, commit, have, folder)
            await (response := web.StreamResponse()).prepare(request)
            with pack.open("rb") as file:
                while chunk := file.read(1 << 20):
                    await response.write(chunk)
        return response

    async def _published(self, _caller: Caller, _request: web.BaseRequest) -> Row:
        return {
            "island": self._view.island,
            "files": {name: row["blob"] for name, row in self._knowledge.own().items()},
        }

    async def _publish(self, caller: Caller, request: web.BaseRequest) -> None:
        await self._knowledge.publish(caller, parsed(Publication, request, await request.read()))

    async def _listing(self, _caller: Caller, request: web.BaseRequest) -> list[Row]:
        asked = parsed(Shared, request)
        return await self._knowledge.listing(asked.kind, asked.search)

    async def _files(self, _caller: Caller, request: web.BaseRequest) -> dict[str, str]:
        asked = parsed(Shared, request)
        return self._knowledge.read(asked.kind, asked.name or "", asked.version)

    async def _history(self, _caller: Caller, request: web.BaseRequest) -> list[Row]:
        asked = parsed(Shared, request)
        return self._knowledge.history(asked.kind, asked.name)[:200]

    async def _heartbeats(self, caller: Caller, _request: web.BaseRequest) -> list[Row]:
        return heartbeats.as_json(heartbeats.of(caller.ledger, self._view.plan, self._view.agent))

    async def _change_heartbeats(self, caller: Caller, request: web.BaseRequest) -> list[Row]:
        """Its own alone: a prompt for another agent would be a way to command it."""
        change = parsed(heartbeats.Change, request, await request.read())
        if caller.count_requests(100):  # each change is recorded with every prompt in full
            await heartbeats.apply(caller.ledger, self._view.plan, [self._view.agent], change, caller.principal)
        return await self._heartbeats(caller, request)
