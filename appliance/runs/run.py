"""One run, from its plan to its end."""

import asyncio
import logging
import shutil

from appliance import workers
from appliance.background import cancel_all
from appliance.errors import Failure
from appliance.grading.grader import Bench
from appliance.launch import rooms
from appliance.launch.images import Say
from appliance.launch.launcher import Job
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.runs.agents import Minder
from appliance.runs.attempts import Attempts
from appliance.runs.plan import Plan
from appliance.runs.view import View
from appliance.turns.harnesses import ADAPTERS
from sandbox.errors import SandboxError
from sandbox.spec import Command

log = logging.getLogger(__name__)

Prepared = tuple[Bench, dict[str, Job]]
"""What grading needs, and each agent's job."""


async def prepare(plan: Plan, parts: Parts, say: Say) -> Prepared:
    """Build whatever is missing."""
    bench, jobs = await parts.grading.prepare(plan.task, plan.policy, plan.id, say), {}
    own = plan.task.config.task.image
    for name, seat in plan.seats.items():
        harness = ADAPTERS[seat.runtime].image
        image = await parts.images.resolve(
            seat.options.image or (parts.images.joined(own, harness) if harness else own), say
        )
        mounts, variables = await parts.grading.workspace(bench, image, plan.id, say)
        jobs[name] = Job(
            f"{plan.id}/{name}",
            "harness",
            plan.policy,
            image,
            Command((), variables),
            plan.id,
            max_calls=plan.task.config.agents.max_turns or None,
            read_only=mounts,
            host_folders=bench.host_folders("harness"),
            room=rooms.seat_of(plan.id),
            keeps={rooms.GRADING: bench.roles},
        )
    return bench, jobs


class Run:
    def __init__(self, plan: Plan, parts: Parts) -> None:
        self.plan, self._parts, self._ledger = plan, parts, parts.launcher.ledger
        self._changed = asyncio.Event()
        self.attempts = Attempts(plan, parts, self._changed)
        self._stopped_by: str | None = None

    def stop(self, actor: str) -> None:
        self._stopped_by = actor
        self._changed.set()

    async def drive(self, prepared: Prepared | None) -> None:
        """Until the run ends. Cancelled, it leaves the run to be resumed."""

        async def attempt() -> str:
            nonlocal prepared
            try:
                if not (ready := prepared or await self._prepare()):
                    return "stopped"
                bench, jobs = ready
                job = next(iter(jobs.values()))
                with self._parts.launcher.keep(job, {**job.keeps, rooms.seat_of(self.plan.id): ("harness",)}):
                    return await self._work(bench, jobs)
            except Exception:  # to go on, it is taken up from the ledger as after a restart
                prepared, self.attempts = None, Attempts(self.plan, self._parts, self._changed)
                raise

        workers.charge_to(self.plan.id)
        pool, detail = self._parts.launcher.pool, ""
        try:
            reason = await self._parts.launcher.controls.despite_a_full_disk(attempt)
        except (Failure, SandboxError) as error:
            reason, detail = "failed", str(error)
        except Exception as error:
            log.exception("%s failed", self.plan.id)
            reason, detail = "failed", f"the appliance failed with {error!r}; see its log"
        finally:
            pool.drain(lambda owner: owner == self.plan.id)
            await pool.settle()
        data = {"id": self.plan.id, "reason": reason, "detail": detail}
        await self._ledger.append(Fact("run.ended", self._stopped_by or "appliance", data, self.plan.id))

    async def _prepare(self) -> Prepared | None:
        """Nothing can be built under a halt, so this waits for its release. None if the run is stopped first."""
        released = asyncio.create_task(self._parts.launcher.controls.until_released(self.plan.id))
        released.add_done_callback(lambda _: self._changed.set())
        try:
            while not released.done() and not self._stopped_by:
                self._changed.clear()
                await self._changed.wait()
        finally:
            released.cancel()
        return None if self._stopped_by else await prepare(self.plan, self._parts, log.info)

    async def _work(self, bench: Bench, jobs: dict[str, Job]) -> str:
        plan, parts = self.plan, self._parts
        minders = [Minder(View(self._ledger, plan, name), parts, self.attempts, job) for name, job in jobs.items()]
        agents = [asyncio.create_task(minder.work(position)) for position, minder in enumerate(minders)]
        tasks = [
            *agents,
            *(
                asyncio.create_task(self.attempts.work(bench))
                for _ in range(plan.task.config.grader.parallel.max_workers)
            ),
        ]
        for task in tasks:
            task.add_done_callback(lambda _: self._changed.set())
        try:
            while not self._stopped_by:
                self._changed.clear()
                for task in tasks:
                    if task.done():
                        task.result()
                if not self.attempts.pending:  # what was accepted is graded, even once a stop condition is met
                    if reason := self.attempts.stop_reason:
                        return reason
                    if all(task.done() for task in agents):
                        raise Failure(f"no agent can work: {agents[-1].result()}")
                await self._changed.wait()
            return "stopped"
        finally:
            await cancel_all(tasks)
            await asyncio.to_thread(shutil.rmtree, self.attempts.scratch, ignore_errors=True)
