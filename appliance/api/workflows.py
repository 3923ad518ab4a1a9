"""What asks and workflows have beyond the common verbs."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictBool

from appliance.api.common import Actor, Live, note_read
from appliance.api.jobs import pieces
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.ledger.writer import Fact
from appliance.work import queries
from appliance.workflows import WORKFLOW, questions
from appliance.workflows.asks import Asks
from appliance.workflows.common import PatchDriver
from appliance.workflows.events import WorkflowSaved
from appliance.workflows.history import History
from appliance.workflows.plan import Script
from appliance.workflows.reports import AnsweredQuestion, WorkflowSummary
from appliance.workflows.workflows import Workflows

router = APIRouter(tags=["workflows"])
SavedName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]


class Answer(Model):
    answer: StrictBool | Annotated[str, Field(max_length=100_000)]


class Saving(Model):
    name: SavedName
    script: Script


class ScriptName(Model):
    name: str


class NamedScript(ScriptName):
    script: str


class Patch(StreamingResponse):
    media_type = "text/x-diff"


@router.post("/workflows/{name}/pause")
async def pause(name: str, live: Live, actor: Actor) -> WorkflowSummary:
    """Pause a workflow. This answers when the children that were at work have finished."""
    workflows = live.driver(Workflows)
    await workflows.pause(live.work.get(name, WORKFLOW), actor)
    [summary] = await workflows.summaries([live.work.get(name, WORKFLOW)])
    return summary


@router.get("/asks/{name}/patch", response_class=Patch)
async def ask_patch(name: str, live: Live, actor: Actor) -> Patch:
    """Return all that an ask changed."""
    return await _patch(live.driver(Asks), name, None, live, actor)


@router.get("/workflows/{name}/patch", response_class=Patch)
async def workflow_patch(
    name: str, live: Live, actor: Actor, child: Annotated[int | None, Query(ge=1, le=10**9)] = None
) -> Patch:
    """Return all that a workflow changed, or that one child did."""
    return await _patch(live.driver(Workflows), name, child, live, actor)


async def _patch(driver: PatchDriver, name: str, child: int | None, live: Live, actor: str) -> Patch:
    work = live.work.with_files(name, driver.kind)
    before, after = driver.span(work, child)
    history = History.of(live.home, work.id)
    await note_read(live, actor, work.id, work.id)
    return Patch(await pieces(history.whole_patch, before, after))


@router.post("/questions/{name}/answer")
async def answer(name: str, given: Answer, live: Live, actor: Actor) -> AnsweredQuestion:
    return await questions.answer(live.ledger, name, given.answer, actor)


@router.post("/scripts")
async def save(asked: Saving, live: Live, actor: Actor) -> ScriptName:
    """Keep a workflow's script under a name, by which it can be run or nested."""
    await live.ledger.append(Fact(WorkflowSaved(name=asked.name, script=asked.script), actor))
    return ScriptName(name=asked.name)


@router.get("/scripts/{name}")
async def script(name: str, live: Live) -> NamedScript:
    """Return a saved script, or the one that the workflow with this id last ran."""
    if saved := live.ledger.setting(f"workflow/{name}"):
        return NamedScript(name=name, script=saved)
    if not queries.find(live.ledger, name):
        raise NotFound(f"{name} is not a file, a saved workflow or a workflow's id")
    workflows = live.driver(Workflows)
    work = live.work.with_files(name, WORKFLOW)
    [summary] = await workflows.summaries([work])
    return NamedScript(name=summary.name, script=workflows.plan(work.id).script)
