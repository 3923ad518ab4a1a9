"""Login links, and answers in the shape of the dashboard's views. These may change from one version to the next."""

from html import escape
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from yarl import URL

from appliance import workers
from appliance.api import skills, swarms
from appliance.api.audit import CallFilter, note_bodies_read
from appliance.api.common import Actor, Asker, Live, note_read, reading
from appliance.api.jobs import Json, pieces
from appliance.api.site import LINK_SECONDS, Site
from appliance.api.work import Resumed, resume_with
from appliance.dashboard import audit, frames, prose, rules, runs, sandboxes
from appliance.errors import BadInput, Failure
from appliance.ledger import bodies
from appliance.ledger.reader import Row
from appliance.runs.drivers import RunResumption, Runs
from appliance.supervisor import Supervisor
from appliance.workflows.requests import WorkflowResumption
from appliance.workflows.workflows import Workflows

router = APIRouter(prefix="/ui", tags=["dashboard"])
Limit = Annotated[int, Query(ge=1, le=5000)]


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


@router.post("/links")
async def link(
    site: Annotated[Site, Depends(_site)], asker: Asker, port: Annotated[int | None, Query(ge=1024, le=65535)] = None
) -> Row:
    """It signs the asker in once. The first one opens the dashboard's port."""
    if port and asker.role != "operator":
        raise Failure("only an operator can choose the dashboard's port")
    url = await site.link(asker.uid, port)
    return {"url": url, "port": URL(url).port, "actor": asker.actor, "seconds": LINK_SECONDS}


@router.get("/pulse")
async def pulse(live: Live, asker: Asker) -> Row:
    """The page asks for this every second, and for its view again when `events` has grown."""
    return {
        "name": asker.name,
        "role": asker.role,
        "events": live.ledger.committed,
        "halted": sorted(live.controls.halts),
        "sandboxes": len(live.launcher.sessions),
        "waiting": list({each.work: each for each in reversed(live.launcher.queue.waiting())}.values()),
    }


@router.get("/runs")
async def list_runs(live: Live, limit: Limit = 50) -> list[Row]:
    return await reading(live, lambda ledger: runs.listing(ledger, limit))


@router.get("/runs/{run}")
async def summary(run: str, live: Live) -> Row:
    return await reading(live, lambda ledger: runs.summary(ledger, run))


@router.post("/runs/{run}/resume")
async def resume_run(run: str, asked: RunResumption, live: Live, actor: Actor) -> Resumed:
    if not all(text.startswith(rules.LIMITS) for text in asked.overrides):
        keys = ", ".join(each.rstrip(".") for each in rules.LIMITS)
        raise BadInput(f"the dashboard can change only keys under {keys}; `appliance runs resume` can change more")
    return await resume_with(live.driver(Runs), run, asked, live, actor)


@router.post("/workflows/{name}/resume")
async def resume_workflow(name: str, live: Live, actor: Actor) -> Resumed:
    """With the script and the policy that it had."""
    return await resume_with(live.driver(Workflows), name, WorkflowResumption(), live, actor)


@router.get("/runs/{run}/scores")
async def scores(run: str, live: Live) -> Row:
    return await reading(live, lambda ledger: runs.scores(ledger, run))


@router.get("/runs/{run}/lineage")
async def lineage(run: str, live: Live, limit: Limit = 50, only_best: bool = False) -> list[Row]:
    return await reading(live, lambda ledger: runs.family(ledger, run, limit, only_best))


@router.get("/turns")
async def turns(run: str, live: Live, agent: str | None = None, limit: Limit = 50) -> list[Row]:
    return await reading(live, lambda ledger: runs.turns(ledger, run, agent, limit))


@router.get("/runs/{run}/notes")
async def notes(run: str, live: Live, limit: Limit = 50) -> list[Row]:
    return await reading(live, lambda ledger: runs.notes(ledger, run, limit))


@router.get("/runs/{run}/notes/{blob}")
async def note(run: str, blob: str, live: Live, actor: Actor) -> list[Any]:
    found = runs.note(live.ledger, run, blob)
    await note_read(live, actor, f"{run}/{found['agent']}/{found['path']}", run)
    return await workers.run(prose.note, live.driver(Runs).store(run), blob, found["path"])


@router.get("/attempts/{name}")
async def attempt(name: str, live: Live) -> Row:
    return await reading(live, lambda ledger: runs.attempt(ledger, name))


@router.get("/turns/{name}")
async def turn(name: str, live: Live) -> Row:
    return await reading(live, lambda ledger: runs.turn(ledger, name))


@router.get("/texts/{name}", response_model=list[Row])
async def texts(name: str, live: Live, actor: Actor) -> Json:
    """A call's conversation, or the logs of anything else."""
    last = await note_bodies_read(live, actor, name)
    return Json(await pieces(audit.texts_as_json, live.home.ledger, name, last))


@router.get("/work")
async def work(live: Live) -> list[str]:
    return await reading(live, audit.work)


@router.get("/latest")
async def latest(live: Live, run: str) -> int | None:
    return await reading(live, lambda ledger: audit.latest(ledger, run))


@router.get("/audit")
async def overview(live: Live, run: str | None = None, limit: Limit = 50) -> Row:
    return await reading(live, lambda ledger: audit.overview(ledger, run, limit))


@router.get("/calls")
async def calls(live: Live, wanted: Annotated[CallFilter, Depends()], limit: Limit = 50) -> list[Row]:
    return await reading(live, lambda ledger: audit.calls(ledger, limit, **dict(wanted)))


@router.get("/calls/{name}")
async def call(name: str, live: Live) -> Row:
    return await reading(live, lambda ledger: audit.call(ledger, name))


@router.get("/accounts")
async def accounts(live: Live, limit: Limit = 50) -> list[Row]:
    """Changes, logins and reads of bodies, newest first."""
    return await reading(live, lambda ledger: audit.of_kind(ledger, "account", None, limit))


@router.get("/ledger")
async def ledger_status(live: Live) -> Row:
    return await reading(live, audit.status)


@router.get("/verification")
async def verification(live: Live) -> Row:
    """What `appliance audit verify` finds. A large ledger takes minutes."""
    return vars(await workers.run(bodies.verify, live.home.ledger, limits=workers.BULK))


def _with_usage(live: Supervisor, found: list[Row]) -> list[Row]:
    running = {session.sandbox.name: session.sandbox for session in live.launcher.sessions}
    return [each | {"usage": box.usage() if (box := running.get(each["id"])) else None} for each in found]


@router.get("/sandboxes")
async def list_sandboxes(live: Live, limit: Limit = 50) -> Row:
    found = await reading(live, lambda ledger: sandboxes.listing(ledger, limit))
    queue = live.launcher.queue
    host = {"queue": queue.waiting(), "reserved": queue.promised, "capacity": queue.capacity}
    return found | host | {"running": _with_usage(live, found["running"])}


@router.get("/sandboxes/{name}")
async def sandbox(name: str, live: Live) -> Row:
    return _with_usage(live, [await reading(live, lambda ledger: sandboxes.one(ledger, name))])[0]


@router.get("/skills/{name}")
async def skill(name: str, live: Live, digest: str | None = None) -> Row:
    found = await skills.show(name, live, digest)
    found["page"] = await workers.run(prose.parse, found.pop("text"))
    return found


async def _framed(html: str) -> HTMLResponse:
    return HTMLResponse((await workers.run(frames.disarm, html)).encode(errors="replace"))


@router.get("/frames/{name}/{plugin}", response_class=HTMLResponse)
async def frame(swarm: swarms.Named, plugin: str) -> Response:
    """A plugin's view, to be served under a frame's policy."""
    try:
        return await _framed((await swarms.view(swarm, plugin))["html"])
    except Failure as failure:
        return await _framed(escape(str(failure)))


@router.post("/frames/{name}/{plugin}/{action}", response_class=HTMLResponse)
async def submit(swarm: swarms.Named, plugin: str, action: str, request: Request) -> Response:
    """A form in that view."""
    form = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
    try:
        await swarms.view_action(swarm, plugin, action, form)
    except Failure as failure:
        return await _framed(escape(str(failure)))
    return RedirectResponse("./", 303)
