"""Tasks, runs and attempts."""

import asyncio
from base64 import b64encode
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from appliance.api.common import Actor, Lines, Live, Progress, as_job, note_read, reading
from appliance.api.host import PolicyChoice
from appliance.dashboard import runs as views
from appliance.errors import BadInput
from appliance.grading import validation
from appliance.ids import new_id
from appliance.ledger.reader import Reader, Row
from appliance.ledger.writer import Fact
from appliance.policy import files
from appliance.policy.model import Policy
from appliance.repos.store import Store
from appliance.runs import heartbeats, lineage, plan
from appliance.runs.runs import Origin
from appliance.supervisor import Supervisor
from appliance.tasks import loading, seed, snapshot
from appliance.tasks.loading import Task

router = APIRouter(tags=["runs"])


class TaskChoice(PolicyChoice):
    task: Path
    overrides: list[str] = []
    repo: Path | None = None
    commit: str = "HEAD"


class Validation(TaskChoice):
    candidate: Path | None = None
    probe: bool = False


class Resumption(BaseModel):
    text: str | None = None
    commit: str | None = None
    agent: str | None = None
    overrides: list[str] = []
    """Of keys under `run.stop` and `policy`."""


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=100_000)
    agent: str | None = None


def _load(live: Supervisor, asked: TaskChoice, say: Progress) -> tuple[Task, Policy]:
    task = loading.load(asked.task, asked.overrides)
    if task.unused:
        say(f"not used here: {', '.join(task.unused)}")
    policy = live.launcher.controls.requested(asked.policy)
    return task, files.narrow(policy, task.document.section("policy")) if task.config.policy else policy


@router.post("/validate", response_class=Lines)
async def validate(asked: Validation, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> dict[str, Any]:
        (task, policy), name = _load(live, asked, say), new_id("validation", 4)
        plan.heartbeats(task)
        with live.scratch() as folder:
            taken, found = await asyncio.to_thread(snapshot.take, task, folder, asked.repo, asked.commit)
            bench = await live.grading.prepare(taken, policy, name, say)
            submitted = original = list(found.files.values())
            if asked.candidate:
                submitted = list((await asyncio.to_thread(seed.of_folder, asked.candidate)).files.values())
                if forbidden := validation.forbidden_changes(bench, original, submitted):
                    raise BadInput(
                        f"the candidate changes {', '.join(forbidden[:10])}, which task.editable does not cover"
                    )
            result = await validation.grade_files(live.grading, bench, submitted, name)
            probes = await validation.probe(live.grading, bench, submitted, result, name, say) if asked.probe else None
        answer = {
            "id": name,
            "score": result.score,
            "separation": task.config.grader.separation,
            "feedback": result.feedback,
            "probes": probes,
        }
        await live.ledger.append(Fact("task.validated", actor, answer | {"digests": taken.digests}, blobs=result.logs))
        await live.launcher.pool.settle()
        logs = {name: log[-4000:].decode(errors="replace") for name, log in result.logs.items()}
        return answer | {
            "visible": sorted(found.files),
            "left_out": found.left_out,
            "unused": task.unused,
            "hidden": taken.hidden,
            "logs": logs,
        }

    return as_job(live, work)


@router.post("/runs", response_class=Lines)
async def start(asked: TaskChoice, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> dict[str, str]:
        return {"run": await live.runs.start(*_load(live, asked, say), Origin(asked.repo, asked.commit), actor, say)}

    return as_job(live, work)


@router.get("/runs")
async def list_runs(live: Live) -> list[dict[str, Any]]:
    return await reading(live, Reader.runs)


@router.get("/runs/{run}")
async def one_run(run: str, live: Live) -> dict[str, Any]:
    return live.ledger.run(run)


@router.post("/runs/{run}/stop")
async def stop(run: str, live: Live, actor: Actor) -> dict[str, Any]:
    await live.runs.stop(run, actor)
    return live.ledger.run(run)


@router.get("/runs/{run}/attempts")
async def attempts(
    run: str,
    live: Live,
    agent: str | None = None,
    search: str | None = None,
    recent: bool = False,
    archived: bool = False,
    limit: Annotated[int, Query(ge=-1, le=1 << 53)] = -1,
) -> list[dict[str, Any]]:
    """Best first, unless `recent`."""
    return await reading(
        live,
        lambda ledger: ledger.attempts(run, agent=agent, search=search, recent=recent, limit=limit, archived=archived),
    )


@router.post("/runs/{run}/resume")
async def resume(run: str, asked: Resumption, live: Live, actor: Actor) -> dict[str, Any]:
    """`after` is where to follow its events from."""
    return {"run": run, "after": await live.runs.resume(run, actor, **asked.model_dump())}


@router.post("/runs/{run}/mail")
async def send(run: str, message: Message, live: Live, actor: Actor) -> dict[str, list[str]]:
    return {"to": await live.runs.send(run, message.text, message.agent, actor)}


@router.get("/runs/{run}/agents")
async def agents(run: str, live: Live) -> list[dict[str, Any]]:
    """Each agent's state, island and worktree."""
    halted = live.launcher.controls.is_halted
    return [
        row
        | {
            "worktree": str(live.home.volumes / f"{run}.{row['agent']}" / "work"),
            "halted": halted(f"{run}/{row['agent']}"),
        }
        for row in live.ledger.agents(run)
    ]


@router.get("/runs/{run}/heartbeats")
async def list_heartbeats(run: str, live: Live, agent: str | None = None) -> list[dict[str, Any]]:
    found = live.runs.plan(run)
    return [
        {"agent": name, **beat}
        for name in live.runs.agents(found, agent)
        for beat in heartbeats.as_json(heartbeats.of(live.ledger, found, name))
    ]


@router.post("/runs/{run}/heartbeats")
async def change_heartbeats(
    run: str, change: heartbeats.Change, live: Live, actor: Actor, agent: str | None = None
) -> list[dict[str, Any]]:
    found = live.runs.plan(run)
    await heartbeats.apply(live.ledger, found, live.runs.agents(found, agent), change, actor)
    return await list_heartbeats(run, live, agent)


@router.get("/attempts/{name}")
async def attempt(name: str, live: Live, actor: Actor) -> dict[str, Any]:
    """With its diff, and the commits that it was built on, nearest first."""
    row = views.attempt(live.ledger, name)

    def describe(ledger: Reader) -> Row:
        line = lineage.ancestors(views.bases_of(ledger, row["run"]), row["commit"])
        diff = Store(live.home.runs / row["run"] / "git").patch(row["base"], row["commit"])
        return row | {"lineage": line, "diff": diff}

    await note_read(live, actor, row["id"], row["run"])
    return await reading(live, describe)


@router.get("/attempts/{name}/pack")
async def pack(name: str, live: Live, actor: Actor) -> dict[str, str]:
    """Its commit and history as a Git pack with its index, by file name and in base64."""
    row = views.attempt(live.ledger, name)

    def build() -> dict[str, str]:
        with live.scratch() as folder:
            Store(live.home.runs / row["run"] / "git").pack(row["commit"], None, folder)
            return {path.name: b64encode(path.read_bytes()).decode() for path in folder.iterdir()}

    await note_read(live, actor, row["id"], row["run"])
    return await asyncio.to_thread(build)
