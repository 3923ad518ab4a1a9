"""Starts, steers and resumes runs."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from appliance import workers
from appliance.documents import Model
from appliance.errors import BadInput, NotFound
from appliance.ids import new_id
from appliance.launch.images import Say
from appliance.ledger.reader import Row, snapshot
from appliance.ledger.writer import Fact, timestamp
from appliance.parts import Parts
from appliance.policy.model import Policy
from appliance.repos.store import STORE, Store
from appliance.runs import RUN, prompts, prune, queries, rewinding
from appliance.runs import plan as planning
from appliance.runs.events import RunEnded, RunResumed, RunStarted
from appliance.runs.plan import Plan
from appliance.runs.run import PreparedRun, Run, prepare
from appliance.tasks import importing
from appliance.tasks.loading import Task
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.mail import Mail
from appliance.turns.preflight import show_budget
from appliance.work.driver import Driver, Ending, Garbage, Work
from appliance.work.events import GarbageCollected
from appliance.workers import scratch

BUDGET_ADVICE = "Or add policy.run_budget.usd=N to `appliance run` or `appliance runs resume`."
OBJECTS_AT_ONCE = 200


@dataclass(frozen=True)
class Origin:
    """Where a seed comes from, when that is not the task's own folder."""

    repository: Path | None = None
    commit: str = "HEAD"


class RunResumption(Model):
    text: str | None = None
    """An instruction for the `agent`, or else for those that are rewound, or else for all."""
    commit: str | None = None
    """An attempt to rewind to. A run that is running is stopped for it, once it is known to be possible."""
    agent: str | None = None
    overrides: list[str] = []
    """Of `agents.model`, and of keys under `run.stop` and `policy`."""


class RunSummary(Model):
    id: str
    task: str
    direction: str
    state: str
    started: str
    ended: str | None
    reason: str | None
    seq: int
    resumed: int
    purged: bool
    attempts: int
    best: float | None
    waiting: str | None


def _from_operator(run: str, agents: Sequence[str], text: str) -> list[Mail]:
    return [Mail(f"{run}/{agent}", "operator", prompts.from_operator(text)) for agent in agents]


def _opening(plan: Plan, agent: str) -> Mail:
    config = plan.task.config
    seat = plan.seats[agent]
    kind, text = ("research", prompts.RESEARCH) if config.agents.warmstart.enabled else ("begin", prompts.BEGIN)
    if not ADAPTERS[seat.runtime].takes_instructions:
        text = f"{prompts.instructions(config, agent, seat.role)}\n{text}"
    return Mail(f"{plan.id}/{agent}", kind, text)


class Runs(Driver):
    kind = RUN
    Resumption = RunResumption
    Summary = Details = RunSummary

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._home = parts.home
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._work = parts.work
        self._prepared: dict[str, PreparedRun] = {}
        """What `start` has built, until `drive` takes it."""

    async def start(self, task: Task, policy: Policy, origin: Origin, actor: str, say: Say) -> str:
        config = task.config
        seats = planning.with_models(planning.seats(task), policy, self._parts.models, say)
        heartbeats = planning.heartbeats(task)
        name = new_id("run", 4)
        self._controls.check(name)
        folder = self._home.folder_of(RUN, name)
        try:
            imported = await importing.take(task, folder, origin.repository, origin.commit, Store(folder / "git"))
            if origin.repository and imported.left_out:
                say(f"left out of the seed: {', '.join(imported.left_out[:20])}")
            plan = Plan(
                id=name,
                task=imported.snapshot,
                policy=policy,
                seed=str(imported.seed),
                origin=imported.origin,
                seats=seats,
                heartbeats=heartbeats,
                stop=config.run.stop,
            )
            self._prepared[name] = await prepare(plan, self._parts, say)
        except BaseException:
            await scratch.remove(folder)
            raise
        started = RunStarted(
            **dict(plan.moved_to(Path())),
            name=config.task.name,
            direction=config.grader.direction,
            islands={agent: at % config.islands.count for at, agent in enumerate(seats)},
        )
        show_budget(self._controls, policy, BUDGET_ADVICE, say)
        await self._work.begin(Fact(started, actor, name), [_opening(plan, agent) for agent in seats])
        return name

    async def drive(self, name: str) -> Ending:
        reason = await Run(self.plan(name), self._parts).drive(self._prepared.pop(name, None))
        return Ending("completed", reason)

    def ended(self, name: str, ending: Ending) -> RunEnded:
        return RunEnded(id=name, reason=ending.code or ending.state, detail=ending.detail)

    def plan(self, name: str) -> Plan:
        self._work.with_files(name, RUN)
        return planning.stored(self._ledger, name).moved_to(self._home.folder_of(RUN, name))

    def store(self, name: str) -> Store:
        """Return the run's commits and notes. Raises: NotFound, if they have been removed."""
        return Store(self._home.folder_of(RUN, self._work.with_files(name, RUN).id) / "git")

    def agents(self, plan: Plan, agent: str | None) -> list[str]:
        """Return the agent that is named, or else all."""
        if agent is not None and agent not in plan.seats:
            raise NotFound(f"{plan.id} has no {agent}; its agents are {', '.join(plan.seats)}")
        return [agent] if agent else list(plan.seats)

    async def resume(self, work: Work, asked: RunResumption, actor: str, say: Say) -> None:
        """Resume or rewind a run. Everything that a rewind changes is in one event."""
        plan = self.plan(work.id)
        if not asked.commit:
            self._work.check_ended(work.id)
        recipients = self.agents(plan, asked.agent)
        plan = planning.amended(plan, asked.overrides, recipients)
        seats = planning.with_models(plan.seats, plan.policy, self._parts.models, say)
        rewind = rewinding.choose(self._ledger, plan, asked.commit, asked.agent)
        if not work.ended:
            await self._work.stop(work.id, actor)
            try:
                rewind = rewinding.choose(self._ledger, plan, asked.commit, asked.agent)
            except BadInput:  # by an attempt that came in meanwhile
                await self.resume(self._work.get(work.id), RunResumption(), actor, say)
                raise
        resumed = RunResumed(id=work.id, **rewind._asdict(), stop=plan.stop, policy=plan.policy, seats=seats)
        mail = [
            Mail(f"{work.id}/{agent}", "rewind", prompts.REWOUND.format(commit=rewind.commit))
            for agent in rewind.rewound
        ]
        if asked.text:
            mail += _from_operator(work.id, rewind.rewound or recipients, asked.text)
        show_budget(self._controls, plan.policy, BUDGET_ADVICE, say)
        await self._work.begin(Fact(resumed, actor, work.id), mail)

    async def send(self, work: Work, text: str, agent: str | None, actor: str) -> list[str]:
        recipients = self.agents(self.plan(work.id), agent)
        await self._parts.mailboxes.post(_from_operator(work.id, recipients, text), actor, work.id)
        return recipients

    async def summaries(self, listed: Sequence[Work]) -> list[RunSummary]:
        def read() -> dict[str, Row]:
            with snapshot(self._home.ledger) as ledger:
                return {row["id"]: row for row in queries.runs(ledger, listed[0].id if len(listed) == 1 else None)}

        await self._ledger.settled()
        rows = await asyncio.to_thread(read)
        return [RunSummary(**rows[work.id], waiting=work.waiting) for work in listed if work.id in rows]

    async def details(self, work: Work) -> RunSummary:
        [summary] = await self.summaries([work])
        return summary

    def principals(self, work: Work) -> list[str]:
        return [row["principal"] for row in self._ledger.rows("SELECT principal FROM agents WHERE run = ?", work.id)]

    def gauges(self) -> Mapping[str, tuple[str, float]]:
        return {
            "runs_active": ("Runs that have not ended.", len(self._work.listing(RUN, "running"))),
            "attempts_pending": ("Attempts waiting for a score.", queries.count_pending(self._ledger)),
        }

    async def prune(self, work: Work, before: float, actor: str, *, dry_run: bool) -> Garbage | None:
        store = self._home.folder_of(RUN, work.id) / "git" / STORE
        cutoff = timestamp(datetime.fromtimestamp(before, UTC))

        def is_over() -> bool:
            """Return whether the run is still old enough to prune. It may be resumed or halted at any step."""
            ended = queries.run(self._ledger, work.id)["ended"]
            return bool(ended and ended < cutoff) and store.exists() and not self._controls.touches(work.id)

        if not is_over():
            return None
        roots = prune.needed(self._ledger, work.id)
        sizes = await workers.run(prune.unreachable, store, roots, before, limits=workers.BULK)
        if not sizes or not is_over():
            return None
        garbage = Garbage(str(store.relative_to(self._home.root)), "earlier versions of notes, and refused commits")
        if dry_run:
            garbage.bytes = sum(sizes.values())
            return garbage
        await self._ledger.append(Fact(GarbageCollected(paths=[garbage.path]), actor))
        names = list(sizes)
        while names and is_over():
            batch = names[:OBJECTS_AT_ONCE]
            names = names[OBJECTS_AT_ONCE:]
            await asyncio.to_thread(prune.remove, store, batch)
            garbage.bytes += sum(sizes[name] for name in batch)
        return garbage


def create(parts: Parts) -> list[Driver]:
    return [Runs(parts)]
