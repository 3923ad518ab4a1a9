"""One run, from its plan to its end."""

import asyncio
import logging
from typing import NamedTuple

from appliance.background import cancel_all
from appliance.errors import Failure
from appliance.grading.grader import PreparedTask
from appliance.launch import rooms
from appliance.launch.images import Say
from appliance.launch.launcher import Job
from appliance.parts import Parts
from appliance.runs.agents import RunAgent
from appliance.runs.attempts import Attempts
from appliance.runs.plan import Plan
from appliance.runs.view import View
from appliance.turns.harnesses import ADAPTERS
from appliance.workers import scratch
from sandbox.spec import Command

log = logging.getLogger(__name__)


class PreparedRun(NamedTuple):
    grading: PreparedTask
    jobs: dict[str, Job]
    """Each agent's job, by its name."""


async def prepare(plan: Plan, parts: Parts, say: Say) -> PreparedRun:
    """Build the images and environments that the run lacks."""
    prepared = await parts.grading.prepare(plan.task, plan.policy, plan.id, say)
    jobs = {}
    own = plan.task.config.task.image
    for name, seat in plan.seats.items():
        harness = ADAPTERS[seat.runtime].image
        image = await parts.images.resolve(
            seat.options.image or (parts.images.joined(own, harness) if harness else own), say
        )
        mounts, variables = await parts.grading.workspace(prepared, image, plan.id, say)
        jobs[name] = Job(
            f"{plan.id}/{name}",
            "harness",
            plan.policy,
            image,
            Command((), variables),
            plan.id,
            max_calls=plan.task.config.agents.max_turns or None,
            read_only=mounts,
            host_folders=prepared.host_folders("harness"),
            room=rooms.seat_of(plan.id),
            keeps={rooms.GRADING: prepared.roles},
        )
    return PreparedRun(prepared, jobs)


class Run:
    def __init__(self, plan: Plan, parts: Parts) -> None:
        """Load the run from the ledger, which holds all its state."""
        self._plan = plan
        self._parts = parts
        self._changed = asyncio.Event()
        self._attempts = Attempts(plan, parts, self._changed)

    async def drive(self, prepared: PreparedRun | None) -> str:
        """Work until a stop condition is met, and return its name."""
        if not prepared:
            await self._parts.controls.until_released(self._plan.id)  # nothing can be built under a halt
            prepared = await prepare(self._plan, self._parts, log.info)
        job = next(iter(prepared.jobs.values()))
        with self._parts.launcher.keep(job, {**job.keeps, rooms.seat_of(self._plan.id): ("harness",)}):
            return await self._work(prepared)

    async def _work(self, prepared: PreparedRun) -> str:
        plan = self._plan
        attempts = self._attempts
        agents = [
            asyncio.create_task(RunAgent(View(self._parts.ledger, plan, name), self._parts, attempts, job).work(number))
            for number, (name, job) in enumerate(prepared.jobs.items())
        ]
        count = plan.task.config.grader.parallel.max_workers
        tasks = [*agents, *(asyncio.create_task(attempts.work(prepared.grading)) for _ in range(count))]
        for task in tasks:
            task.add_done_callback(lambda _: self._changed.set())
        try:
            while True:
                self._changed.clear()
                for task in tasks:
                    if task.done():
                        task.result()
                if not attempts.pending:  # what was accepted is graded, even once a stop condition is met
                    if reason := attempts.stop_reason:
                        return reason
                    if all(task.done() for task in agents):
                        raise Failure(f"no agent can work: {agents[-1].result()}")
                await self._changed.wait()
        finally:
            await cancel_all(tasks)
            await scratch.remove(attempts.scratch)
