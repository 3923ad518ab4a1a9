"""The agent API: what `coral` asks for at a harness's door. Nothing here accepts a score."""

import asyncio

from aiohttp import web
from pydantic import Field

from appliance import documents, workers
from appliance.caller import Caller
from appliance.documents import Model
from appliance.door import packs
from appliance.door.door import Routes
from appliance.door.serving import body_of, one_at_a_time, parsed, save_body
from appliance.errors import Failure
from appliance.ledger.reader import Row
from appliance.runs import details, heartbeats, intake, notes
from appliance.runs.attempts import Attempts
from appliance.runs.details import shown
from appliance.runs.events import CommitFetched, SubmissionRefused
from appliance.runs.shared_files import Kind, SharedFiles
from appliance.runs.view import View


class Submit(Model):
    commit: str = Field(pattern="^[0-9a-f]{40}$")
    base: str
    index: int = Field(gt=0)
    title: str
    tune: bool = False


class Show(Model):
    name: str
    wait: bool = False
    diff: bool = False
    logs: bool = False


class Search(Model):
    agent: str | None = None
    search: str | None = None
    recent: bool = False
    limit: int = Field(20, ge=1, le=1000)


class Pack(Model):
    commit: str
    have: str | None = None


class Shared(Model):
    kind: Kind
    name: str | None = None
    search: str | None = None
    version: int | None = None


class AgentApi:
    def __init__(self, view: View, attempts: Attempts) -> None:
        self._view = view
        self._attempts = attempts
        self._store = attempts.store
        self._shared_files = SharedFiles(view, attempts.store)
        self._busy = asyncio.Lock()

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
        return {**one_at_a_time(heavy, self._busy), "GET /coral/attempt": self._show}

    async def _submit(self, caller: Caller, request: web.BaseRequest) -> Row:
        asked = parsed(Submit, request)
        try:
            intake.check_open(self._attempts, self._view, asked.tune)
            async with packs.received(caller, request, self._store, asked.index) as folder:
                submission = intake.Submission(asked.commit, asked.base, asked.title, asked.tune)
                return shown(await intake.accept(caller, self._attempts, self._view, submission, folder))
        except Failure as refusal:
            await caller.refuse(SubmissionRefused(reason=str(refusal)))
            raise

    async def _list(self, caller: Caller, request: web.BaseRequest) -> web.Response:
        asked = parsed(Search, request).model_dump()
        await caller.ledger.settled()
        filters = asked | {"among": self._view.authors}
        body = await workers.run(details.listing, caller.ledger.folder, self._view.plan.id, filters)
        return web.Response(body=body, content_type="application/json")

    async def _show(self, caller: Caller, request: web.BaseRequest) -> web.Response:
        asked = parsed(Show, request)
        attempt = self._view.attempt(asked.name)
        if asked.wait and (pending := self._attempts.pending.get(attempt["id"])):
            await pending[1].wait()
            attempt = self._view.attempt(attempt["id"])
        if not asked.diff and not asked.logs:
            return web.json_response(shown(attempt))
        store = self._store if asked.diff else None
        ledger = caller.ledger.folder if asked.logs and attempt["graded"] else None
        async with self._busy:
            await caller.ledger.settled()
            body = await workers.run(details.as_json, shown(attempt), store, ledger, self._view.plan.task.hidden)
        return web.Response(body=body, content_type="application/json")

    async def _parent(self, caller: Caller, request: web.BaseRequest) -> str:
        parent = self._view.parent(parsed(Pack, request).commit)
        await caller.record(CommitFetched(commit=parent))
        return parent

    async def _pack(self, caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        asked = parsed(Pack, request)
        commit = self._view.commit(asked.commit)
        have = asked.have and self._view.commit(asked.have)
        await caller.record(CommitFetched(commit=commit))
        return await packs.send(request, self._store, commit, have)

    async def _published(self, _caller: Caller, _request: web.BaseRequest) -> Row:
        return {
            "island": self._view.island,
            "files": {name: row["blob"] for name, row in self._shared_files.own().items()},
        }

    async def _publish(self, caller: Caller, request: web.BaseRequest) -> None:
        with self._store.incoming() as folder:
            await save_body(request, folder / "publication", notes.MAX_PUBLICATION_BYTES)
            await self._shared_files.publish(caller, folder / "publication")

    async def _listing(self, _caller: Caller, request: web.BaseRequest) -> list[Row]:
        asked = parsed(Shared, request)
        return await self._shared_files.listing(asked.kind, asked.search)

    async def _files(self, _caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        asked = parsed(Shared, request)
        blobs = self._shared_files.find(asked.kind, asked.name or "", asked.version)
        return await packs.relay(request, workers.stream(notes.as_json, self._store, blobs))

    async def _history(self, _caller: Caller, request: web.BaseRequest) -> list[Row]:
        asked = parsed(Shared, request)
        return self._shared_files.history(asked.kind, asked.name)[:200]

    async def _heartbeats(self, caller: Caller, _request: web.BaseRequest) -> list[Row]:
        return heartbeats.as_json(heartbeats.of(caller.ledger, self._view.plan, self._view.agent))

    async def _change_heartbeats(self, caller: Caller, request: web.BaseRequest) -> list[Row]:
        """Change the agent's own heartbeats. Setting another agent's prompt would be a way to command it."""
        change = parsed(heartbeats.HeartbeatChange, request, await body_of(request, documents.MAX_BYTES))
        if caller.count_requests(100):  # each change is recorded with every prompt in full
            await heartbeats.apply(caller.ledger, self._view.plan, [self._view.agent], change, caller.principal)
        return await self._heartbeats(caller, request)
