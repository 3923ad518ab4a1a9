"""Asks and workflows."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BaseModel, Field, JsonValue, StrictBool

from appliance.api.common import Actor, Lines, Live, Progress, as_job, note_read
from appliance.api.host import PolicyChoice
from appliance.api.jobs import pieces, requested
from appliance.errors import NotFound
from appliance.ledger.writer import Fact
from appliance.skills.selection import Mode
from appliance.supervisor import Supervisor
from appliance.turns.harnesses.adapter import Options
from appliance.turns.harnesses.families import Api
from appliance.workflows import plan, questions, report
from appliance.workflows.history import History
from appliance.workflows.plan import Label, Limits, Prompt, Script
from appliance.workflows.workflows import SetupChanges, Wish

router = APIRouter(tags=["workflows"])
SavedName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]


def _recordable(value: JsonValue) -> JsonValue:
    if len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) > plan.MAX_PROMPT:
        raise ValueError("this is over 1 MiB")
    return value


Args = Annotated[JsonValue, AfterValidator(_recordable)]


class Crew(PolicyChoice):
    mode: Mode = "researcher"
    harness: Label | None = None
    """By default `command` if there is one, and otherwise the one that suits the model and the providers."""
    model: Label | None = None
    command: Annotated[str, Field(min_length=1, max_length=100_000, pattern=r"^[^\x00]*$")] | None = None
    image: Label | None = None
    effort: Annotated[str, Field(pattern="^[a-z]{1,20}$")] | None = None
    api: Api | None = None
    repo: Path | None = None
    commit: Label | None = None


class Ask(Crew):
    prompt: Prompt


class NewSetup(PolicyChoice):
    model: Label | None = None


class FollowUp(NewSetup):
    prompt: Prompt | None = None


class Start(Crew):
    script: Script
    name: Label = "workflow"
    args: Args = None
    tiers: dict[Literal["small", "medium", "big"], Label] = {}
    limits: Limits = Field(default_factory=Limits)
    unattended: bool = False


class Resumption(NewSetup):
    """What is left out stays as it was."""

    script: Script = "pass"
    args: Args = None
    limits: Limits = Field(default_factory=Limits)
    unattended: bool = False


class Answer(BaseModel):
    answer: StrictBool | Annotated[str, Field(max_length=100_000)]


class Saving(BaseModel):
    name: SavedName
    script: Script


class Patch(StreamingResponse):
    media_type = "text/x-diff"


async def _wish(live: Supervisor, asked: Crew) -> Wish:
    options = Options.model_validate(asked.model_dump(include={"command", "image", "effort", "api"}))
    apis = {provider.api for provider in live.gateway.providers.all.values()}
    policy = await requested(live, asked.policy)
    has_model = partial(live.workflows.models.has_model, policy=policy)
    harness = plan.choose_harness(asked.harness, asked.model, options, apis, has_model)
    return Wish(asked.mode, harness, asked.model, options, policy, asked.repo, asked.commit)


async def _setup_changes(live: Supervisor, asked: NewSetup) -> SetupChanges:
    policy = await requested(live, asked.policy) if asked.policy else None
    return SetupChanges(policy, asked.model)


@router.post("/asks", response_class=Lines)
async def ask(asked: Ask, live: Live, actor: Actor) -> Lines:
    """The result comes once it has started."""

    async def work(say: Progress) -> dict[str, str]:
        return {"id": await live.workflows.ask(await _wish(live, asked), asked.prompt, actor, say)}

    return as_job(live, work)


@router.get("/asks")
async def list_asks(live: Live) -> list[dict[str, Any]]:
    return list(live.ledger.rows(f"{report.ASKS} ORDER BY started"))


@router.get("/asks/{name}")
async def show_ask(name: str, live: Live, actor: Actor) -> dict[str, Any]:
    await note_read(live, actor, report.row(live.ledger, name, "ask")["id"], name)
    return await report.ask(live.home, live.ledger, name)


@router.post("/asks/{name}/resume")
async def resume_ask(name: str, asked: FollowUp, live: Live, actor: Actor) -> dict[str, Any]:
    """`after` is where to follow its events from, and `notes` are for the operator."""
    report.row(live.ledger, name, "ask")
    after = live.ledger.committed
    notes: list[str] = []
    await live.workflows.ask_again(name, asked.prompt, await _setup_changes(live, asked), actor, notes.append)
    return {"id": name, "after": after, "notes": notes}


@router.post("/workflows", response_class=Lines)
async def start(asked: Start, live: Live, actor: Actor) -> Lines:
    """The result comes once it has started."""

    async def work(say: Progress) -> dict[str, str]:
        settings = asked.model_dump(exclude=set(Crew.model_fields))
        return {"id": await live.workflows.start(await _wish(live, asked), settings, actor, say)}

    return as_job(live, work)


@router.get("/workflows")
async def list_workflows(live: Live) -> list[dict[str, Any]]:
    return list(live.ledger.rows(f"{report.WORKFLOWS} ORDER BY started"))


@router.get("/workflows/{name}")
async def show_workflow(name: str, live: Live, actor: Actor) -> dict[str, Any]:
    await note_read(live, actor, report.row(live.ledger, name, "workflow")["id"], name)
    return await report.workflow(live.home, live.ledger, name)


@router.post("/workflows/{name}/resume")
async def resume(name: str, asked: Resumption, live: Live, actor: Actor) -> dict[str, Any]:
    """`after` is where to follow its events from, and `notes` are for the operator."""
    report.row(live.ledger, name, "workflow")
    after = live.ledger.committed
    changes = asked.model_dump(exclude_unset=True, exclude=set(NewSetup.model_fields))
    notes: list[str] = []
    await live.workflows.resume(name, changes, await _setup_changes(live, asked), actor, notes.append)
    return {"id": name, "after": after, "notes": notes}


@router.post("/workflows/{name}/pause")
async def pause(name: str, live: Live, actor: Actor) -> dict[str, str]:
    """Answers when the children that were at work have finished."""
    await live.workflows.pause(report.row(live.ledger, name, "workflow")["id"], actor)
    return {"id": name, "state": report.row(live.ledger, name)["state"]}


@router.post("/asks/{name}/stop", operation_id="stop_ask")
@router.post("/workflows/{name}/stop", operation_id="stop_workflow")
async def stop(name: str, live: Live, actor: Actor) -> dict[str, str]:
    await live.workflows.stop(name, actor)
    return {"id": name, "state": report.row(live.ledger, name)["state"]}


@router.delete("/asks/{name}", operation_id="remove_ask")
@router.delete("/workflows/{name}", operation_id="remove_workflow")
async def remove(name: str, live: Live, actor: Actor) -> dict[str, str]:
    await live.workflows.remove(name, actor)
    return {"removed": name}


@router.get("/asks/{name}/patch", operation_id="ask_patch", response_class=Patch)
@router.get("/workflows/{name}/patch", operation_id="workflow_patch", response_class=Patch)
async def patch(
    name: str, live: Live, actor: Actor, child: Annotated[int | None, Query(ge=1, le=10**9)] = None
) -> Patch:
    """All that it changed, or that one child of a workflow did."""
    before, after = report.span(live.ledger, name, child)
    history = History.of(live.home, name)
    await note_read(live, actor, name, name)
    return Patch(await pieces(history.whole_patch, before, after))


@router.post("/questions/{name}/answer")
async def answer(name: str, given: Answer, live: Live, actor: Actor) -> dict[str, Any]:
    return await questions.answer(live.ledger, name, given.answer, actor)


@router.post("/scripts")
async def save(asked: Saving, live: Live, actor: Actor) -> dict[str, str]:
    """Keep a workflow's script under a name, by which it can be run or nested."""
    await live.ledger.append(Fact("workflow.saved", actor, asked.model_dump()))
    return {"name": asked.name}


@router.get("/scripts/{name}")
async def script(name: str, live: Live) -> dict[str, str]:
    """A saved script, or the one that the workflow with this id last ran."""
    if saved := live.ledger.setting(f"workflow/{name}"):
        return {"name": name, "script": saved}
    if not (row := live.ledger.row("SELECT name FROM workflows WHERE id = ?", name)):
        raise NotFound(f"{name} is not a file, a saved workflow or a workflow's id")
    return {"name": row["name"], "script": report.planned(live.ledger, name)["script"]}
