"""Login links, and answers in the shape of the dashboard's views. These may change from one version to the next."""

from html import escape
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from pydantic import RootModel
from yarl import URL

from appliance import workers
from appliance.api import swarms
from appliance.api.accounts import Role
from appliance.api.audit import CallFilter, note_bodies_read
from appliance.api.common import Actor, Asker, Live, encoded_rows, note_read, reading
from appliance.api.jobs import pieces
from appliance.api.responses import Json
from appliance.api.site import LINK_SECONDS, Site
from appliance.api.unknown import ANY_QUERY, raw_body
from appliance.api.work import Resumed, resume_with
from appliance.dashboard import audit, frames, landmarks, prose, rules, runs, sandboxes, texts, turns
from appliance.documents import Model
from appliance.errors import BadInput, Failure
from appliance.gateway import calls
from appliance.gateway.reports import CallRow
from appliance.launch.queue import Waiting
from appliance.ledger import bodies
from appliance.ledger.reports import RecordedEvent
from appliance.ledger.verify import Report
from appliance.runs import queries as run_queries
from appliance.runs.drivers import RunResumption, Runs
from appliance.runs.reports import AttemptWithParent, SharedFile
from appliance.skills import catalog
from appliance.skills.reports import SkillOutline
from appliance.supervisor import Supervisor
from appliance.workflows.requests import WorkflowResumption
from appliance.workflows.workflows import Workflows

router = APIRouter(prefix="/ui", tags=["dashboard"])
Limit = Annotated[int, Query(ge=1, le=5000)]


class LoginLink(Model):
    url: str
    port: int | None
    actor: str
    seconds: int
    """How long it is valid for."""


class Pulse(Model):
    name: str
    role: Role | None
    events: int
    halted: list[str]
    sandboxes: int
    waiting: list[Waiting]
    """The first queued launch of each piece of work."""


class WorkIds(RootModel[list[str]]):
    """The ids of pieces of work."""


class EventNumber(RootModel[int | None]):
    """The number of an event, if there is one."""


class SandboxOverview(Model):
    running: list[sandboxes.MeasuredSandbox]
    ended: list[sandboxes.SandboxRecord]
    queue: list[Waiting]
    reserved: int
    """The bytes of memory that have been promised."""
    capacity: int


class SkillView(SkillOutline):
    page: prose.Prose
    """Its SKILL.md."""


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


@router.post("/links")
async def link(
    site: Annotated[Site, Depends(_site)], asker: Asker, port: Annotated[int | None, Query(ge=1024, le=65535)] = None
) -> LoginLink:
    """Make a link that signs the asker in once. The first one opens the dashboard's port."""
    if port and asker.role != "operator":
        raise Failure("only an operator can choose the dashboard's port")
    url = await site.link(asker.uid, port)
    return LoginLink(url=url, port=URL(url).port, actor=asker.actor, seconds=LINK_SECONDS)


@router.get("/pulse")
async def pulse(live: Live, asker: Asker) -> Pulse:
    """The page asks for this every second, and for its view again when `events` has grown."""
    return Pulse(
        name=asker.name,
        role=asker.role,
        events=live.ledger.committed,
        halted=sorted(live.controls.halts),
        sandboxes=len(live.launcher.sessions),
        waiting=list({each.work: each for each in reversed(live.launcher.queue.waiting())}.values()),
    )


@router.get("/runs")
async def list_runs(live: Live, limit: Limit = 50) -> list[runs.ListedRun]:
    return await reading(live, lambda ledger: runs.listing(ledger, limit))


@router.get("/runs/{run}")
async def summary(run: str, live: Live) -> runs.RunView:
    return await reading(live, lambda ledger: runs.summary(ledger, run))


@router.post("/runs/{run}/resume")
async def resume_run(run: str, asked: RunResumption, live: Live, actor: Actor) -> Resumed:
    if not all(text.startswith(rules.LIMITS) for text in asked.overrides):
        keys = ", ".join(each.rstrip(".") for each in rules.LIMITS)
        raise BadInput(f"the dashboard can change only keys under {keys}; `appliance runs resume` can change more")
    return await resume_with(live.driver(Runs), run, asked, live, actor)


@router.post("/workflows/{name}/resume")
async def resume_workflow(name: str, live: Live, actor: Actor) -> Resumed:
    """Resume a workflow with the script and the policy that it had."""
    return await resume_with(live.driver(Workflows), name, WorkflowResumption(), live, actor)


@router.get("/runs/{run}/scores")
async def scores(run: str, live: Live) -> runs.Scores:
    return await reading(live, lambda ledger: runs.scores(ledger, run))


@router.get("/runs/{run}/lineage")
async def lineage(run: str, live: Live, limit: Limit = 50, only_best: bool = False) -> list[runs.LineageAttempt]:
    return await reading(live, lambda ledger: runs.family(ledger, run, limit, only_best))


@router.get("/turns")
async def list_turns(run: str, live: Live, agent: str | None = None, limit: Limit = 50) -> list[turns.TurnSummary]:
    return await reading(live, lambda ledger: turns.listing(ledger, run, agent, limit))


@router.get("/runs/{run}/notes", response_model=list[SharedFile])
async def notes(run: str, live: Live, limit: Limit = 50) -> Response:
    return await encoded_rows(live, lambda ledger: run_queries.shared_files(ledger, run, limit))


@router.get("/runs/{run}/notes/{blob}")
async def note(run: str, blob: str, live: Live, actor: Actor) -> prose.Prose:
    found = run_queries.shared_file(live.ledger, run, blob)
    await note_read(live, actor, f"{run}/{found['agent']}/{found['path']}", run)
    return prose.Prose(await workers.run(prose.note, live.driver(Runs).store(run), blob, found["path"]))


@router.get("/attempts/{name}")
async def attempt(name: str, live: Live) -> AttemptWithParent:
    return AttemptWithParent(**await reading(live, lambda ledger: run_queries.attempt(ledger, name)))


@router.get("/turns/{name}")
async def turn(name: str, live: Live) -> turns.TurnView:
    return await reading(live, lambda ledger: turns.one(ledger, name))


@router.get("/texts/{name}", response_model=list[texts.TextSection])
async def read_texts(name: str, live: Live, actor: Actor) -> Json:
    """Return a call's conversation, or the logs of anything else."""
    last = await note_bodies_read(live, actor, name)
    return Json(await pieces(texts.as_json, live.home.ledger, name, last))


@router.get("/work")
async def work(live: Live) -> WorkIds:
    """List the work that last started a sandbox."""
    return WorkIds(await reading(live, lambda ledger: landmarks.active_work(ledger, audit.MAX_GROUPS)))


@router.get("/latest")
async def latest(live: Live, run: str) -> EventNumber:
    """Return the last event that marks progress in a piece of work."""
    return EventNumber(await reading(live, lambda ledger: audit.latest(ledger, run)))


@router.get("/audit")
async def overview(live: Live, run: str | None = None, limit: Limit = 50) -> audit.AuditOverview:
    return await reading(live, lambda ledger: audit.overview(ledger, run, limit))


@router.get("/calls", response_model=list[CallRow])
async def newest_calls(live: Live, wanted: Annotated[CallFilter, Depends()], limit: Limit = 50) -> Response:
    return await encoded_rows(live, lambda ledger: calls.newest(ledger, limit, **dict(wanted)))


@router.get("/calls/{name}")
async def call(name: str, live: Live) -> audit.CallView:
    return await reading(live, lambda ledger: audit.call(ledger, name))


@router.get("/accounts", response_model=list[RecordedEvent])
async def accounts(live: Live, limit: Limit = 50) -> Response:
    """List changes, logins and reads of bodies, newest first."""
    return await encoded_rows(live, lambda ledger: landmarks.newest(ledger, "account", limit))


@router.get("/ledger")
async def ledger_status(live: Live) -> audit.LedgerStatus:
    return await reading(live, audit.status)


@router.get("/verification")
async def verification(live: Live) -> Report:
    """Return what `appliance audit verify` finds. A large ledger takes minutes."""
    return await workers.run(bodies.verify, live.home.ledger, limits=workers.BULK)


def _usage(live: Supervisor, name: str) -> sandboxes.ResourceUsage | None:
    for session in live.launcher.sessions:
        if session.sandbox.name == name:
            return sandboxes.ResourceUsage.model_validate(session.sandbox.usage())
    return None


@router.get("/sandboxes")
async def list_sandboxes(live: Live, limit: Limit = 50) -> SandboxOverview:
    running, ended = await reading(live, lambda ledger: sandboxes.listing(ledger, limit))
    queue = live.launcher.queue
    return SandboxOverview(
        running=[sandboxes.MeasuredSandbox(**dict(each), usage=_usage(live, each.id)) for each in running],
        ended=ended,
        queue=queue.waiting(),
        reserved=queue.promised,
        capacity=queue.capacity,
    )


@router.get("/sandboxes/{name}")
async def sandbox(name: str, live: Live) -> sandboxes.SandboxView:
    usage = _usage(live, name)
    return await reading(live, lambda ledger: sandboxes.one(ledger, name, usage))


@router.get("/skills/{name}")
async def skill(name: str, live: Live, digest: str | None = None) -> SkillView:
    found = await catalog.details(live.skills, name, digest)
    page = prose.Prose(await workers.run(prose.parse, found.text))
    return SkillView(**found.model_dump(exclude={"text"}), page=page)


async def _framed(html: str) -> HTMLResponse:
    return HTMLResponse(await workers.run(frames.disarm, html, limits=workers.QUICK))


@router.get("/frames/{name}/{plugin}", response_class=HTMLResponse, openapi_extra=ANY_QUERY)
async def frame(swarm: swarms.Named, plugin: str) -> Response:
    """Return a plugin's view, to be served under a frame's policy."""
    try:
        return await _framed((await swarms.view(swarm, plugin)).html)
    except Failure as failure:
        return await _framed(escape(str(failure)))


@router.post(
    "/frames/{name}/{plugin}/{action}",
    response_class=HTMLResponse,
    openapi_extra=raw_body("application/x-www-form-urlencoded"),
)
async def submit(swarm: swarms.Named, plugin: str, action: str, request: Request) -> Response:
    """Pass a form of a plugin's view to the plugin, and redirect to the view."""
    form = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
    try:
        await swarms.view_action(swarm, plugin, action, form)
    except Failure as failure:
        return await _framed(escape(str(failure)))
    return RedirectResponse("./", 303)
