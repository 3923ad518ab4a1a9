"""Tasks, runs and attempts."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query

from appliance import workers
from appliance.api.common import Actor, Lines, Live, Progress, as_job, note_read, reading
from appliance.api.jobs import Json, pieces
from appliance.dashboard import runs as views
from appliance.grading import candidates, validation
from appliance.grading.events import TaskValidated
from appliance.ids import new_id
from appliance.launch.controls import PolicyChoice
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.runs import heartbeats, lineage, plan, queries
from appliance.runs.drivers import Origin, Runs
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


async def _load(live: Supervisor, asked: TaskChoice, say: Progress) -> tuple[Task, Policy]:
    task, policy = await importing.load(asked.task, asked.overrides, await live.controls.requested(asked.policy))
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
        await live.ledger.append(
            Fact(TaskValidated.model_validate(answer | {"digests": taken.digests}), actor, blobs=kept)
        )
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
        return {"run": await live.driver(Runs).start(task, policy, Origin(asked.repo, asked.commit), actor, say)}

    return as_job(live, work)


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
        lambda ledger: queries.attempts(
            ledger, run, agent=agent, search=search, recent=recent, limit=limit, archived=archived
        ),
    )


@router.get("/runs/{run}/agents")
async def agents(run: str, live: Live) -> list[dict[str, Any]]:
    """Each agent's state, island and worktree."""
    halted = live.controls.is_halted
    return [
        row
        | {
            "worktree": str(live.home.volumes / f"{run}.{row['agent']}" / "work"),
            "halted": halted(f"{run}/{row['agent']}"),
        }
        for row in queries.agents(live.ledger, run)
    ]


@router.get("/runs/{run}/heartbeats")
async def list_heartbeats(run: str, live: Live, agent: str | None = None) -> list[dict[str, Any]]:
    found = live.driver(Runs).plan(run)
    return [
        {"agent": name, **beat}
        for name in live.driver(Runs).agents(found, agent)
        for beat in heartbeats.as_json(heartbeats.of(live.ledger, found, name))
    ]


@router.post("/runs/{run}/heartbeats")
async def change_heartbeats(
    run: str, change: heartbeats.HeartbeatChange, live: Live, actor: Actor, agent: str | None = None
) -> list[dict[str, Any]]:
    found = live.driver(Runs).plan(run)
    await heartbeats.apply(live.ledger, found, live.driver(Runs).agents(found, agent), change, actor)
    return await list_heartbeats(run, live, agent)


@router.get("/attempts/{name}")
async def attempt(name: str, live: Live, actor: Actor) -> dict[str, Any]:
    """With its diff, and the commits that it was built on, nearest first."""
    row = views.attempt(live.ledger, name)

    await note_read(live, actor, row["id"], row["run"])
    line = await reading(live, lambda ledger: lineage.ancestors(views.bases_of(ledger, row["run"]), row["commit"]))
    diff = await workers.run(live.driver(Runs).store(row["run"]).patch, row["base"], row["commit"])
    return row | {"lineage": line, "diff": diff}


@router.get("/attempts/{name}/pack", response_model=dict[str, str])
async def pack(name: str, live: Live, actor: Actor) -> Json:
    """Its commit and history as a Git pack with its index, by file name and in base64."""
    row = views.attempt(live.ledger, name)
    await note_read(live, actor, row["id"], row["run"])
    return Json(await pieces(live.driver(Runs).store(row["run"]).pack_as_json, row["commit"]))
