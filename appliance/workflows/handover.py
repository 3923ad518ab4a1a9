"""An agent's door: its worktree and skills come in by it, and its changes and draft go out."""

import time

from aiohttp import web
from pydantic import Field

from appliance.caller import Caller
from appliance.documents import Model
from appliance.door import packs
from appliance.door.door import Routes
from appliance.door.serving import Answerer, one_at_a_time, parsed
from appliance.errors import Failure
from appliance.ledger.writer import Fact
from appliance.skills import drafts
from appliance.skills.selection import Mode, Selection
from appliance.skills.store import Skills
from appliance.workflows.history import History

MAX_HANDOVERS = 4
"""The most uploads in a turn, which needs two. Each takes room on the host."""
MAX_CHECKING_SECONDS = 30


class Changes(Model):
    commit: str = Field(pattern="^[0-9a-f]{40}$")
    index: int = Field(ge=0)


class Search(Model):
    query: str
    limit: int = Field(10, ge=1, le=100)


class Problem(Model):
    text: str = Field(max_length=2000)


class Handover:
    """The routes of one turn. Nothing that they receive counts until the end of the turn is recorded."""

    def __init__(self, skills: Skills, history: History, base: str, selection: Selection) -> None:
        self._skills = skills
        self._history = history
        self._base = base
        self._selection = selection
        self._count = 0
        self._checking = 0.0
        self.commit: str | None = None
        self.draft: list[Fact] = []
        self.problem: str | None = None

    def routes(self, mode: Mode) -> Routes:
        common: dict[str, Answerer] = {
            "GET pack": self._pack,
            "GET skills": self._search,
            "POST changes": self._take_changes,
            "POST problem": self._take_problem,
        }
        creators: dict[str, Answerer] = {"POST faults": self._faults, "POST draft": self._take_draft}
        return one_at_a_time(common | creators if mode == "creator" else common)

    async def _pack(self, _caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        return await packs.send(request, self._history, self._base, None)

    async def _search(self, _caller: Caller, request: web.BaseRequest) -> list[dict[str, str]]:
        asked = parsed(Search, request)
        return await self._skills.search(self._selection, asked.query, asked.limit)

    async def _take_problem(self, _caller: Caller, request: web.BaseRequest) -> None:
        self.problem = parsed(Problem, request).text

    def _admit(self) -> None:
        self._count += 1
        if self._count > MAX_HANDOVERS:
            raise Failure("this turn has handed over its work already")

    async def _take_changes(self, caller: Caller, request: web.BaseRequest) -> None:
        asked = parsed(Changes, request)
        self._admit()
        if asked.commit != self._base:
            async with packs.received(caller, request, self._history, asked.index) as folder:
                await packs.accept(caller, self._history, folder, asked.commit, self._base)
        self.commit = asked.commit

    async def _faults(self, _caller: Caller, request: web.BaseRequest) -> dict[str, list[str]]:
        if self._checking > MAX_CHECKING_SECONDS:
            raise Failure("this turn has used up its time for checks")
        started = time.monotonic()
        reading = await drafts.examine(self._skills, request, keep=False)
        self._checking += time.monotonic() - started
        return {"faults": reading.faults, "warnings": reading.warnings}

    async def _take_draft(self, caller: Caller, request: web.BaseRequest) -> None:
        self._admit()
        if (room := caller.room_on_disk) is not None and (request.content_length or 0) > room:
            raise Failure("the draft needs more than is left of your limit on disk")
        self.draft = await drafts.stage(self._skills, request, caller.principal, str(caller.run))
        caller.charge_disk(request.content.total_bytes)
