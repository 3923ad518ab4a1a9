"""Keeps one agent at work: turn after turn, with pauses when it crashes, idles or runs out of budget."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from appliance import workers
from appliance.background import cancel_all
from appliance.launch.launcher import Job
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.runs import prompts
from appliance.runs.attempts import Attempts
from appliance.runs.routes import AgentApi
from appliance.runs.view import View
from appliance.tasks.config import Agents
from appliance.tasks.snapshot import AGENTS
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import Brief
from appliance.turns.loop import Agent, Turn
from appliance.turns.mail import Mail
from sandbox import trees

LONGEST_IDLE_PAUSE = 60


def breaker_trips(crashes: Sequence[float], rules: Agents) -> bool:
    """`crashes` are times, oldest first."""
    count = rules.restart_burst_threshold
    is_on = count and rules.restart_burst_window and rules.restart_pause_seconds
    return bool(is_on) and len(crashes) >= count and crashes[-1] - crashes[-count] <= rules.restart_burst_window


class Minder:
    def __init__(self, view: View, parts: Parts, attempts: Attempts, job: Job) -> None:
        self._view, self._parts, self._attempts, self._job = view, parts, attempts, job
        self._plan, self._name, self._rules = view.plan, view.agent, view.plan.task.config.agents
        self._mailboxes, self._controls = parts.turns.mailboxes, parts.launcher.controls
        self._routes = AgentApi(view, attempts).routes()
        self._furniture = self._plan.task.folder / AGENTS / self._name
        self._skills: dict[str, str] = {}

    async def work(self, position: int) -> str:
        """Returns why it has stopped, if it does."""
        for skill in (self._furniture / "skills").glob("*"):
            self._skills[skill.name] = await workers.run(trees.digest, skill, limits=workers.BULK)
        await asyncio.sleep(position * self._rules.stagger_seconds)
        principal, idle, crashes = self._view.principal, 0, list[float]()
        while not self._attempts.stop_reason:
            await self._controls.until_released(principal)
            await self._until_research_is_over()
            if not any(mail.urgent for mail in self._mailboxes.waiting(principal)):
                await self._mailboxes.post([Mail(principal, "continue", prompts.CONTINUE)], "appliance", self._plan.id)
            before = self._attempts.standings[self._name].evaluations
            turn = await self._take_turn()
            for graded in self._attempts.pending_of(self._name):
                await graded.wait()

            fruitful = self._attempts.standings[self._name].evaluations > before
            idle = 0 if fruitful or self._controls.is_halted(principal) else idle + 1
            crashes = [*crashes, time.monotonic()][-100:] if turn.outcome == "failed" and not fruitful else []
            if turn.could_not_start:
                await self._enter("failed", turn.detail)
                return turn.detail
            if turn.budget_refusal:
                await self._enter("paused", turn.budget_refusal)
                await self._pause_for_budget(turn.budget_refusal)
            elif breaker_trips(crashes, self._rules):
                seconds = self._rules.restart_pause_seconds
                await self._enter("paused", f"for {seconds:g} s, after {len(crashes)} crashes. The last: {turn.detail}")
                await self._pause(seconds)
                crashes = []
            elif idle:  # twice as long each time that a turn submits nothing
                await self._pause(min(LONGEST_IDLE_PAUSE, 2 ** min(idle, 10) / 8))
        return "the run is ending"

    async def _take_turn(self) -> Turn:
        plan, ledger, seat = self._plan, self._view.ledger, self._plan.seats[self._name]
        brief = Brief(
            prompts.instructions(plan.task.config, self._name, seat.role),
            seat.options,
            seat.model,
            self._parts.turns.conversation_of(self._view.principal),
            branch=any(mail.kind == "rewind" for mail in self._mailboxes.waiting(self._view.principal)),
            may_search=self._rules.research and self._controls.may_search(plan.policy),
            specialists=prompts.SPECIALISTS,
        )
        rewind = ledger.row(
            "SELECT rewind_to AS 'commit', rewound AS seq FROM agents WHERE principal = ? AND rewound",
            self._view.principal,
        )
        agent = Agent(
            replace(self._job, routes=self._routes),
            ledger.value("SELECT head FROM agents WHERE principal = ?", self._view.principal),
            rewind,
            {"task": self._furniture},
            self._rules.timeout,
            lambda: bool(self._attempts.pending_of(self._name)),
            on_record={"skills": self._skills},
        )
        return await self._parts.turns.take(agent, ADAPTERS[seat.runtime](brief))

    async def _until_research_is_over(self) -> None:
        """In a warm start, nobody begins to code until everybody has finished reading."""
        query = """SELECT recipient FROM mail JOIN agents ON principal = recipient
            WHERE run = ? AND kind = 'research' AND state NOT IN ('failed', 'paused')"""
        ledger = self._parts.launcher.ledger
        while reading := [row["recipient"] for row in ledger.rows(query, self._plan.id)]:
            if self._view.principal in reading:
                return
            await ledger.grown()

    async def _pause(self, seconds: float | None) -> None:
        """New mail ends a pause early."""
        seen = max((mail.seq for mail in self._mailboxes.waiting(self._view.principal)), default=0)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._mailboxes.until_urgent(self._view.principal, seen), seconds)

    async def _pause_for_budget(self, reason: str) -> None:
        """Until something may have changed: the host policy, the operator's word, or the day."""
        midnight = 86400 - time.time() % 86400 if reason.startswith("daily_spend") else None
        waits = [asyncio.create_task(each) for each in (self._controls.changed(), self._pause(midnight))]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_all(waits)

    async def _enter(self, state: str, reason: str) -> None:
        fact = Fact("agent.changed", self._view.principal, {"state": state, "reason": reason}, self._plan.id)
        await self._parts.launcher.ledger.append(fact)
