"""Tasks, runs and attempts."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from appliance import workers
from appliance.api.common import Actor, Lines, Live, Progress, as_job, note_read, reading
from appliance.api.host import PolicyChoice
from appliance.api.jobs import Json, pieces, requested
from appliance.dashboard import runs as views
from appliance.grading import candidates, validation
from appliance.ids import new_id
from appliance.ledger.reader import Reader
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.repos.store import Store
from appliance.runs import heartbeats, lineage, plan
from appliance.runs.runs import Origin
from appliance.supervisor import Supervisor
from appliance.tasks import importing, snapshot
from appliance.tasks.loading import Task
from appliance.workers import scratch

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
    """Of `agents.model`, and of keys under `run.stop` and `policy`."""


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=100_000)
    agent: str | None = None


async def _load(live: Supervisor, asked: TaskChoice, say: Progress) -> tuple[Task, Policy]:
    task, policy = await importing.load(asked.task, asked.overrides, await requested(live, asked.policy))
    if task.unused:
        say(f"not used here: {', '.join(task.unused)}")
    return task, policy


@router.post("/validate", response_class=Lines)
async def validate(asked: Validation, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> dict[str, Any]:
        task, policy = await _load(live, asked, say)
        name = new_id("validation", 4)
        plan.heartbeats(task)
        async with scratch.folder(live.home) as folder:
            found = await importing.take(task, folder, asked.repo, asked.commit)
            taken = found.snapshot
            bench = await live.grading.prepare(taken, policy, name, say)
            submitted = original = folder / snapshot.SEED
            if asked.candidate:
                submitted = folder / "candidate"
                patterns = task.config.task.editable
                await workers.run(
                    candidates.from_folder, asked.candidate, original, patterns, submitted, limits=workers.BULK
                )
            result = await live.grading.grade(bench, submitted, name)
            probes = await validation.probe(live.grading, bench, submitted, result, name, say) if asked.probe else None
        answer = {
            "id": name,
            "score": result.score,
            "separation": task.config.grader.separation,
            "feedback": result.feedback,
            "probes": probes,
        }
        kept = await live.ledger.keep_all(result.logs)
        await live.ledger.append(Fact("task.validated", actor, answer | {"digests": taken.digests}, blobs=kept))
        await live.launcher.pool.settle()
        logs = {name: log[-4000:].decode(errors="replace") for name, log in result.logs.items() if log}
        return answer | {
            "visible": found.paths,
            "left_out": found.left_out,
            "unused": task.unused,
            "hidden": taken.hidden or "withheld" in result.logs,
            "logs": logs,
        }

    return as_job(live, work)


@router.post("/runs", response_class=Lines)
async def start(asked: TaskChoice, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> dict[str, str]:
        task, policy = await _load(live, asked, say)
        return {"run": await live.runs.start(task, policy, Origin(asked.repo, asked.commit), actor, say)}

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
    """`after` is where to follow its events from, and `notes` are for the operator."""
    notes: list[str] = []
    after = await live.runs.resume(run, actor, **asked.model_dump(), say=notes.append)
    return {"run": run, "after": after, "notes": notes}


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

    await note_read(live, actor, row["id"], row["run"])
    line = await reading(live, lambda ledger: lineage.ancestors(views.bases_of(ledger, row["run"]), row["commit"]))
    diff = await workers.run(Store(live.home.runs / row["run"] / "git").patch, row["base"], row["commit"])
    return row | {"lineage": line, "diff": diff}


@router.get("/attempts/{name}/pack", response_model=dict[str, str])
async def pack(name: str, live: Live, actor: Actor) -> Json:
    """Its commit and history as a Git pack with its index, by file name and in base64."""
    row = views.attempt(live.ledger, name)
    await note_read(live, actor, row["id"], row["run"])
    return Json(await pieces(Store(live.home.runs / row["run"] / "git").pack_as_json, row["commit"]))
