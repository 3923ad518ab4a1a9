"""Starts runs, resumes those that a restart interrupted, and stops them."""

import asyncio
import shutil
from dataclasses import dataclass
from pathlib import Path

from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.repos.store import Store
from appliance.runs import plan as planning
from appliance.runs import prompts
from appliance.runs.plan import Plan
from appliance.runs.run import Parts, Run
from appliance.tasks import snapshot
from appliance.tasks.loading import Task
from appliance.turns.mail import Mail


@dataclass(frozen=True)
class Origin:
    """Where a seed comes from, when that is not the task's own folder."""

    repository: Path | None = None
    commit: str = "HEAD"


class Runs:
    def __init__(self, home: Home, parts: Parts) -> None:
        self._home, self._parts, self._ledger = home, parts, parts.launcher.ledger
        self.active: dict[str, tuple[Run, asyncio.Task[None]]] = {}

    async def start(self, task: Task, policy: Policy, origin: Origin, actor: str, say: Say) -> str:
        seats, heartbeats = planning.seats(task), planning.heartbeats(task)
        name = new_id("run", 4)
        self._parts.launcher.controls.check(name)
        folder = self._home.runs / name
        try:
            taken, seed = await asyncio.to_thread(snapshot.take, task, folder, origin.repository, origin.commit)
            if origin.repository and seed.left_out:
                say(f"left out of the seed: {', '.join(seed.left_out[:20])}")
            commit = await asyncio.to_thread(Store(folder / "git").seed, seed.files.values())
            plan = Plan(id=name, task=taken, policy=policy, seed=commit, seats=seats, heartbeats=heartbeats)
            run = Run(plan, self._parts)
            await run.prepare(say)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        summary = {"name": task.config.task.name, "direction": task.config.grader.direction}
        stored = plan.moved_to(Path()).model_dump(mode="json", by_alias=True)
        first = [Mail(f"{name}/{agent}", "begin", self._opening(plan, agent)) for agent in seats]
        recorded = self._parts.turns.mailboxes.post(
            first, "appliance", name, [Fact("run.started", actor, stored | summary, name)]
        )
        recorded.add_done_callback(lambda done: None if done.exception() else self._drive(run))
        await asyncio.shield(recorded)
        return name

    def _opening(self, plan: Plan, agent: str) -> str:
        has_no_memory = plan.seats[agent].runtime == "command"
        return prompts.instructions(plan.task.config, agent) if has_no_memory else prompts.BEGIN

    def plan(self, run: str) -> Plan:
        stored = self._ledger.event(self._ledger.run(run)["seq"])["data"]
        return Plan.model_validate({key: stored[key] for key in Plan.model_fields}).moved_to(self._home.runs / run)

    def resume_interrupted(self) -> None:
        for row in list(self._ledger.rows("SELECT id FROM runs WHERE ended IS NULL")):
            for leftover in (self._home.runs / row["id"]).glob("git/incoming-*"):
                shutil.rmtree(leftover)
            self._drive(Run(self.plan(row["id"]), self._parts))

    def _drive(self, run: Run) -> None:
        task = asyncio.create_task(run.drive())
        self.active[run.plan.id] = run, task
        task.add_done_callback(lambda _: self.active.pop(run.plan.id))

    async def stop(self, name: str, actor: str) -> None:
        if name not in self.active:
            raise Failure(f"{name} has already ended ({self._ledger.run(name)['reason']})")
        run, task = self.active[name]
        run.stop(actor)
        await asyncio.shield(task)

    async def close(self) -> None:
        tasks = [task for _, task in self.active.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
