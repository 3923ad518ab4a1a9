"""Tasks, runs and attempts."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response

from appliance import workers
from appliance.api.common import Actor, Live, Progress, as_job, encoded_rows, note_read, reading
from appliance.api.jobs import pieces
from appliance.api.responses import Files, Json, Lines, job_line
from appliance.documents import Model
from appliance.grading import candidates, validation
from appliance.grading.events import TaskValidated
from appliance.ids import new_id
from appliance.launch.controls import PolicyChoice
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.runs import heartbeats, lineage, plan, queries
from appliance.runs.drivers import Origin, Runs
from appliance.runs.reports import AgentHeartbeat, Attempt, AttemptDetails, RunAgentStatus
from appliance.supervisor import Supervisor
from appliance.tasks import importing, snapshot
from appliance.tasks.loading import Task
from appliance.workers import scratch

router = APIRouter(tags=["runs"])
MAX_LOG = 4000


class TaskChoice(PolicyChoice):
    task: Path
    overrides: list[str] = []
    repo: Path | None = None
    commit: str = "HEAD"


class Validation(TaskChoice):
    candidate: Path | None = None
    probe: bool = False


class StartedRun(Model):
    run: str


async def _load(live: Supervisor, asked: TaskChoice, say: Progress) -> tuple[Task, Policy]:
    task, policy = await importing.load(asked.task, asked.overrides, await live.controls.requested(asked.policy))
    if task.unused:
        say(f"not used here: {', '.join(task.unused)}")
    return task, policy


@router.post("/validate", response_class=Lines, response_model=job_line(validation.ValidationReport))
async def validate(asked: Validation, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> validation.ValidationReport:
        task, policy = await _load(live, asked, say)
        name = new_id("validation", 4)
        plan.heartbeats(task)
        async with scratch.folder(live.home) as folder:
            found = await importing.take(task, folder, asked.repo, asked.commit)
            taken = found.snapshot
            prepared = await live.grading.prepare(taken, policy, name, say)
            submitted = original = folder / snapshot.SEED
            if asked.candidate:
                submitted = folder / "candidate"
                patterns = task.config.task.editable
                await workers.run(
                    candidates.from_folder, asked.candidate, original, patterns, submitted, limits=workers.BULK
                )
            result = await live.grading.grade(prepared, submitted, name)
            probes = (
                await validation.probe(live.grading, prepared, submitted, result, name, say) if asked.probe else None
            )
        report = validation.ValidationReport(
            id=name,
            score=result.score,
            separation=task.config.grader.separation,
            feedback=result.feedback,
            probes=probes,
            visible=found.paths,
            left_out=found.left_out,
            unused=task.unused,
            hidden=taken.hidden or "withheld" in result.logs,
            logs={label: log[-MAX_LOG:].decode(errors="replace") for label, log in result.logs.items() if log},
        )
        validated = TaskValidated(**report.model_dump(include=set(TaskValidated.model_fields)), digests=taken.digests)
        await live.ledger.append(Fact(validated, actor, blobs=await live.ledger.keep_all(result.logs)))
        await live.launcher.pool.settle()
        return report

    return as_job(live, work)


@router.post("/runs", response_class=Lines, response_model=job_line(StartedRun))
async def start(asked: TaskChoice, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> StartedRun:
        task, policy = await _load(live, asked, say)
        origin = Origin(asked.repo, asked.commit)
        return StartedRun(run=await live.driver(Runs).start(task, policy, origin, actor, say))

    return as_job(live, work)


@router.get("/runs/{run}/attempts", response_model=list[Attempt])
async def attempts(
    run: str,
    live: Live,
    agent: str | None = None,
    search: str | None = None,
    recent: bool = False,
    archived: bool = False,
    limit: Annotated[int, Query(ge=-1, le=1 << 53)] = -1,
) -> Response:
    """List a run's attempts, best first unless `recent`."""
    return await encoded_rows(
        live,
        lambda ledger: queries.attempts(
            ledger, run, agent=agent, search=search, recent=recent, limit=limit, archived=archived
        ),
    )


@router.get("/runs/{run}/agents")
async def agents(run: str, live: Live) -> list[RunAgentStatus]:
    return [
        RunAgentStatus(
            **row,
            worktree=str(live.home.volumes / f"{run}.{row['agent']}" / "work"),
            halted=live.controls.is_halted(f"{run}/{row['agent']}"),
        )
        for row in queries.agents(live.ledger, run)
    ]


@router.get("/runs/{run}/heartbeats")
async def list_heartbeats(run: str, live: Live, agent: str | None = None) -> list[AgentHeartbeat]:
    found = live.driver(Runs).plan(run)
    return [
        AgentHeartbeat(**beat, agent=name)
        for name in live.driver(Runs).agents(found, agent)
        for beat in heartbeats.as_json(heartbeats.of(live.ledger, found, name))
    ]


@router.post("/runs/{run}/heartbeats")
async def change_heartbeats(
    run: str, change: heartbeats.HeartbeatChange, live: Live, actor: Actor, agent: str | None = None
) -> list[AgentHeartbeat]:
    found = live.driver(Runs).plan(run)
    await heartbeats.apply(live.ledger, found, live.driver(Runs).agents(found, agent), change, actor)
    return await list_heartbeats(run, live, agent)


@router.get("/attempts/{name}")
async def attempt(name: str, live: Live, actor: Actor) -> AttemptDetails:
    """Return an attempt, by its id or the start of its commit."""
    row = queries.attempt(live.ledger, name)
    await note_read(live, actor, row["id"], row["run"])
    line = await reading(live, lambda ledger: lineage.ancestors(queries.bases(ledger, row["run"]), row["commit"]))
    diff = await workers.run(live.driver(Runs).store(row["run"]).patch, row["base"], row["commit"])
    return AttemptDetails(**row, lineage=list(line), diff=diff)


@router.get("/attempts/{name}/pack", response_model=Files)
async def pack(name: str, live: Live, actor: Actor) -> Json:
    """Return an attempt's commit and history as a Git pack and its index, in base64."""
    row = queries.attempt(live.ledger, name)
    await note_read(live, actor, row["id"], row["run"])
    return Json(await pieces(live.driver(Runs).store(row["run"]).pack_as_json, row["commit"]))
