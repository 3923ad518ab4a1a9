"""One run, from its plan to its end."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass

from appliance.errors import Failure
from appliance.grading.grader import Bench, Grading
from appliance.launch.images import Images, Say
from appliance.launch.launcher import Job, Launcher
from appliance.ledger.writer import Fact
from appliance.repos.store import Inspectors
from appliance.runs import prompts
from appliance.runs.attempts import Attempts
from appliance.runs.plan import Plan
from appliance.runs.routes import AgentApi
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import Brief
from appliance.turns.loop import Agent, Turns
from appliance.turns.mail import Mail
from sandbox.errors import SandboxError
from sandbox.spec import Command

MAX_FRUITLESS_FAILURES = 5
LONGEST_PAUSE = 60
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    """What every run works with."""

    launcher: Launcher
    images: Images
    grading: Grading
    turns: Turns
    inspectors: Inspectors


class Run:
    def __init__(self, plan: Plan, parts: Parts) -> None:
        self.plan, self._parts, self._ledger = plan, parts, parts.launcher.ledger
        self._changed = asyncio.Event()
        self.attempts = Attempts(plan, parts.launcher, parts.turns.mailboxes, parts.inspectors, self._changed.set)
        self._stop: tuple[str, str] | None = None
        self._bench: Bench | None = None
        self._images: dict[str, str] = {}

    async def prepare(self, say: Say) -> Bench:
        """Build whatever is missing."""
        if not self._bench:
            bench = await self._parts.grading.prepare(self.plan.task, self.plan.policy, self.plan.id, say)
            for name, seat in self.plan.seats.items():
                image = seat.options.image or ADAPTERS[seat.runtime].image
                self._images[name] = await self._parts.images.resolve(image, say) if image else bench.image
            self._bench = bench
        return self._bench

    def stop(self, actor: str) -> None:
        self._stop = "stopped", actor
        self._changed.set()

    async def drive(self) -> None:
        """Until the run ends. Cancelled, it leaves the run to be resumed."""
        pool, detail, actor = self._parts.launcher.pool, "", "appliance"
        try:
            reason, actor = await self._work()
        except (Failure, SandboxError) as error:
            reason, detail = "failed", str(error)
        except Exception as error:
            log.exception("%s failed", self.plan.id)
            reason, detail = "failed", f"the appliance failed with {error!r}; see its log"
        finally:
            pool.drain(lambda owner: owner == self.plan.id)
            await pool.settle()
        await self.attempts.cancel_pending()
        await self._ledger.append(
            Fact("run.ended", actor, {"id": self.plan.id, "reason": reason, "detail": detail}, self.plan.id)
        )

    async def _work(self) -> tuple[str, str]:
        bench = await self.prepare(log.info)
        self._parts.inspectors.warm()
        workers = range(self.plan.task.config.grader.parallel.max_workers)
        graders = [asyncio.create_task(self.attempts.work(self._parts.grading, bench)) for _ in workers]
        agents = [asyncio.create_task(self._supervise(name, bench)) for name in self.plan.seats]
        for task in graders + agents:
            task.add_done_callback(lambda _: self._changed.set())
        try:
            while not self._stop:
                self._changed.clear()
                for task in graders + agents:
                    if task.done():
                        task.result()
                if not self.attempts.pending:  # what was accepted is graded, even once a stop condition is met
                    if reason := self.attempts.stop_reason:
                        return reason, "appliance"
                    if all(task.done() for task in agents):
                        raise Failure(f"every agent has given up. The last said: {agents[-1].result()}")
                await self._changed.wait()
            return self._stop
        finally:
            for task in graders + agents:
                task.cancel()
            await asyncio.gather(*graders, *agents, return_exceptions=True)

    async def _supervise(self, name: str, bench: Bench) -> str:
        """Give one agent turn after turn. Returns why it gave up, if it does."""
        seat, turns, controls = self.plan.seats[name], self._parts.turns, self._parts.launcher.controls
        agent = self._agent(name, bench)
        principal, idle, failures = agent.job.principal, 0, 0
        while not self.attempts.stop_reason:
            await controls.until_released(principal)
            if not any(mail.urgent for mail in turns.mailboxes.waiting(principal)):
                await turns.mailboxes.post([Mail(principal, "continue", prompts.CONTINUE)], "appliance", self.plan.id)
            config, before = self.plan.task.config, self.attempts.standings[name].evaluations
            brief = Brief(
                prompts.instructions(config, name),
                seat.options,
                seat.model,
                config.agents.max_turns,
                turns.conversation_of(principal),
            )
            turn = await turns.take(agent, ADAPTERS[seat.runtime](brief))
            for graded in self.attempts.pending_of(name):
                await graded.wait()
            if turn.out_of_budget:
                await self._set_state(principal, "paused", turn.out_of_budget)
                await controls.changed()
                await self._set_state(principal, "working", "the host policy changed")
            # A turn that submits nothing is followed by a pause, twice as long each time.
            idle = (
                0 if self.attempts.standings[name].evaluations > before or controls.is_halted(principal) else idle + 1
            )
            failures = failures + (turn.outcome == "failed") if idle and turn.outcome != "completed" else 0
            if failures >= MAX_FRUITLESS_FAILURES:
                await self._set_state(principal, "failed", turn.detail)
                return turn.detail
            with suppress(TimeoutError):
                last = max((mail.seq for mail in turns.mailboxes.waiting(principal)), default=0)
                await asyncio.wait_for(
                    turns.mailboxes.until_urgent(principal, last), min(LONGEST_PAUSE, (2 ** min(idle, 10) - 1) / 4)
                )
        return "the run is ending"

    async def _set_state(self, principal: str, state: str, reason: str) -> None:
        await self._ledger.append(Fact("agent.changed", principal, {"state": state, "reason": reason}, self.plan.id))

    def _agent(self, name: str, bench: Bench) -> Agent:
        plan = self.plan
        mounts, variables = bench.environment("harness")
        job = Job(
            f"{plan.id}/{name}", "harness", plan.policy, self._images[name], Command((), variables), plan.id,
            read_only=mounts, host_folders=bench.host_folders("harness"),
            routes=AgentApi(plan, self.attempts, name).routes(), leave_room_for=bench.roles,
        )  # fmt: skip
        return Agent(job, plan.seed, is_waiting=lambda: bool(self.attempts.pending_of(name)))
