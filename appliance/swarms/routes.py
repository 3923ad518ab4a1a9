"""What a swarm's `coral` asks for at a harness's door. A mistake is refused at once, so the agent can correct it."""

from typing import Any

from aiohttp import web
from pydantic import Field

from appliance import documents, workers
from appliance.caller import Caller
from appliance.documents import Model
from appliance.door import packs
from appliance.door.door import Routes
from appliance.door.serving import Answerer, body_of, one_at_a_time, parsed
from appliance.errors import BadInput, Failure, NotFound
from appliance.ledger import bodies
from appliance.ledger.reader import Row
from appliance.swarms import commands, events, messages, written
from appliance.swarms.definition import Commit, Message
from appliance.swarms.journal import MAIN
from appliance.swarms.pending import PendingTurn
from appliance.swarms.proposals import Proposal
from appliance.swarms.scope_view import ScopeView

MAX_REQUEST = 1 << 20
MAX_EXCERPT = 32 << 10


class Wanted(Model):
    name: str
    have: Commit | None = None


class Commits(Model):
    name: str = Field(pattern=r"^(agent|plugin)/[\w-]{1,40}$")
    commit: Commit
    index: int = Field(gt=0)
    root: bool = False


class Send(Model):
    to: list[str] = Field(min_length=1)
    text: str = Field(min_length=1)


class Review(Model):
    event: str | None = None
    turn: str | None = None
    agent: str = "all"
    after: int | None = Field(None, ge=0, le=1 << 53)
    number: int = Field(30, ge=0, le=30)


class Handover(Model):
    restored: list[str]
    problem: str | None


class AgentApi:
    def __init__(self, scope: ScopeView, work: PendingTurn) -> None:
        self._scope = scope
        self._work = work
        self._journal = scope.journal
        self._resources = scope.resources
        self._workspaces = scope.resources.workspaces
        self._definition = scope.setup.definition
        self._agent = work.member.id

    def rescue_routes(self) -> Routes:
        return one_at_a_time({"POST commits": self._commits})

    def routes(self) -> Routes:
        return one_at_a_time(
            {
                "GET pack": self._pack,
                "GET review": self._review,
                "GET definition": self._show_definition,
                "POST commits": _recording_refusals(events.CommitsRefused, self._commits),
                "POST send": _recording_refusals(events.MessageRefused, self._send),
                "POST propose": _recording_refusals(events.ProposalRefused, self._propose),
                "POST plugin": _recording_refusals(events.CommandRefused, self._plugin),
                "POST handover": self._handover,
            }
        )

    def _base(self, name: str) -> str:
        if name not in self._work.bases:
            raise NotFound(f"{name[:60]} is not yours to change")
        return self._work.bases[name]

    async def _pack(self, _caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        asked = parsed(Wanted, request)
        commit = self._base(asked.name)
        if asked.have is None:
            return await packs.send(request, self._workspaces, commit, None)
        is_ancestor = await workers.run(self._workspaces.descends, commit, asked.have)
        have = asked.have if is_ancestor else None
        return await packs.send(request, self._workspaces, commit, have)

    async def _commits(self, caller: Caller, request: web.BaseRequest) -> None:
        asked = parsed(Commits, request)
        work = self._work
        base = None if asked.root else self._base(asked.name)
        async with packs.received(caller, request, self._workspaces, asked.index) as folder:
            await packs.accept(caller, self._workspaces, folder, asked.commit, base)
        if base:
            work.steps[asked.name] = await workers.run(self._workspaces.steps, base, asked.commit)
        else:
            work.roots[asked.name] = asked.commit

    async def _send(self, _caller: Caller, request: web.BaseRequest) -> None:
        asked = parsed(Send, request, await body_of(request, MAX_REQUEST))
        message = Message.saying(asked.text, self._work.actor, (name.removeprefix("agent/") for name in asked.to))
        routes = self._definition.sends_to(self._agent)
        if unknown := [name for name in message.recipients if name not in routes]:
            raise BadInput(f"you have no route to {unknown[0][:60]}; you can write to {', '.join(routes) or 'nobody'}")
        messages.check_deliverable(self._journal, message)
        await self._scope.admit(self._work, message)

    async def _propose(self, _caller: Caller, request: web.BaseRequest) -> str:
        work = self._work
        roots = work.roots
        work.roots = {}
        if self._journal.scope != MAIN or work.proposal:
            raise Failure("you can propose once in a turn, and not in a Fork")
        document = written.parse(await body_of(request, documents.MAX_BYTES), "the proposal")
        work.proposal = await Proposal.read(self._resources, self._journal, document, roots)
        return work.proposal.id

    async def _show_definition(self, _caller: Caller, _request: web.BaseRequest) -> Row:
        return self._definition.as_json()

    async def _review(self, _caller: Caller, request: web.BaseRequest) -> Any:
        asked = parsed(Review, request)
        horizon = self._scope.horizon
        if not (name := asked.event or asked.turn):
            agent = {"all": None, "self": self._agent}.get(asked.agent, asked.agent)
            found = self._journal.find(agent=agent, after=asked.after, limit=asked.number, horizon=horizon)
            return [{key: value for key, value in event.items() if key != "data"} for event in found]
        if not (
            event := self._journal.last(events.TurnRecorded.TYPE if asked.turn else None, name=name, horizon=horizon)
        ):
            raise NotFound(f"you can see no {'turn' if asked.turn else 'event'} {name[:60]}")
        if not asked.turn:
            return event
        await self._resources.ledger.settled()
        log = await workers.run(bodies.tail, self._resources.ledger.folder, name, "stdout", MAX_EXCERPT)
        return {"event": event, "trajectory": {"available": bool(log), "excerpt": log.decode(errors="replace")}}

    async def _plugin(self, caller: Caller, request: web.BaseRequest) -> Any:
        asked = parsed(commands.Command, request, await body_of(request, MAX_REQUEST))
        if asked.plugin not in [each.id for each in self._definition.exposed_to(self._agent)]:
            raise BadInput(f"the plugin {asked.plugin[:60]} is not exposed to you")
        return (await commands.run(caller, self._scope.plugins[asked.plugin], self._work, asked)).model_dump()

    async def _handover(self, _caller: Caller, request: web.BaseRequest) -> None:
        asked = parsed(Handover, request, await body_of(request, MAX_REQUEST))
        self._work.restored = asked.restored
        self._work.problem = asked.problem and asked.problem[:1000]


def _recording_refusals(refused: type[events.RequestRefused], answerer: Answerer) -> Answerer:
    async def answer(caller: Caller, request: web.BaseRequest) -> Any:
        try:
            return await answerer(caller, request)
        except Failure as refusal:
            await caller.refuse(refused(reason=str(refusal)[:300]))
            raise

    return answer
