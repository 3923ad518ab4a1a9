"""Keeps one agent at work: turn after turn, with pauses when it crashes or idles."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from appliance import workers
from appliance.launch.launcher import Job
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.runs import prompts
from appliance.runs.attempts import Attempts
from appliance.runs.events import AgentChanged
from appliance.runs.routes import AgentApi
from appliance.runs.view import View
from appliance.tasks.config import Agents
from appliance.tasks.snapshot import AGENTS
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import HarnessConfig
from appliance.turns.loop import Agent, Turn
from appliance.turns.mail import Mail
from appliance.work.agents import AgentLoop, Blocked
from sandbox import trees

LONGEST_IDLE_PAUSE = 60


def breaker_trips(crashes: Sequence[float], rules: Agents) -> bool:
    """Return whether the agent is crashing often enough to be paused. `crashes` are times, oldest first."""
    count = rules.restart_burst_threshold
    is_on = count and rules.restart_burst_window and rules.restart_pause_seconds
    return bool(is_on) and len(crashes) >= count and crashes[-1] - crashes[-count] <= rules.restart_burst_window


class RunAgent:
    def __init__(self, view: View, parts: Parts, attempts: Attempts, job: Job) -> None:
        self._view = view
        self._attempts = attempts
        self._job = replace(job, routes=AgentApi(view, attempts).routes())
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._mailboxes = parts.mailboxes
        self._turns = parts.turns
        self._rules = view.plan.task.config.agents
        self._files = view.plan.task.folder / AGENTS / view.agent
        self._skills: dict[str, str] = {}
        self._loop = AgentLoop(view.principal, parts.controls, parts.mailboxes, self._take_turn)

    async def work(self, position: int) -> str:
        """Return why it has stopped, if it does."""
        for skill in (self._files / "skills").glob("*"):
            self._skills[skill.name] = await workers.run(trees.digest, skill, limits=workers.BULK)
        await asyncio.sleep(position * self._rules.stagger_seconds)
        idle_turns = 0
        crashes: list[float] = []
        while not self._attempts.stop_reason:
            before = self._evaluations
            try:
                turn = await self._loop.next_turn()
            except Blocked as blocked:
                if blocked.cause == "cannot_start":
                    await self._enter("failed", str(blocked))
                    return str(blocked)
                await self._wait_while(blocked)
                continue
            has_submitted = self._evaluations > before
            idle_turns = 0 if has_submitted else idle_turns + 1
            crashes = [*crashes, time.monotonic()][-100:] if turn.outcome == "failed" and not has_submitted else []
            if turn.budget_refusal:
                await self._wait_while(Blocked("budget", turn.budget_refusal))
            elif breaker_trips(crashes, self._rules):
                seconds = self._rules.restart_pause_seconds
                await self._enter("paused", f"for {seconds:g} s, after {len(crashes)} crashes. The last: {turn.detail}")
                await self._loop.pause(seconds)
                crashes = []
            elif idle_turns:  # twice as long each time that a turn submits nothing
                await self._loop.pause(min(LONGEST_IDLE_PAUSE, 2 ** min(idle_turns, 10) / 8))
        return "the run is ending"

    @property
    def _evaluations(self) -> int:
        return self._attempts.standings[self._view.agent].evaluations

    async def _take_turn(self) -> Turn:
        """Take a turn, and wait for the scores of what it submitted."""
        plan = self._view.plan
        name = self._view.agent
        principal = self._view.principal
        await self._until_research_is_over()
        if not any(mail.urgent for mail in self._mailboxes.waiting(principal)):
            await self._mailboxes.post([Mail(principal, "continue", prompts.CONTINUE)], "appliance", plan.id)
        seat = plan.seats[name]
        config = HarnessConfig(
            prompts.instructions(plan.task.config, name, seat.role),
            seat.options,
            seat.model,
            self._turns.conversation_of(principal),
            branch=any(mail.kind == "rewind" for mail in self._mailboxes.waiting(principal)),
            may_search=self._rules.research and self._controls.may_search(plan.policy),
            subagents=prompts.SUBAGENTS,
        )
        query = "SELECT rewind_to AS 'commit', rewound AS seq FROM agents WHERE principal = ? AND rewound"
        agent = Agent(
            self._job,
            base=self._ledger.value("SELECT head FROM agents WHERE principal = ?", principal),
            rewind=self._ledger.row(query, principal),
            files={"task": self._files},
            silence=self._rules.timeout,
            is_waiting=lambda: bool(self._attempts.pending_of(name)),
            skills=self._skills,
        )
        turn = await self._turns.take(agent, ADAPTERS[seat.runtime](config))
        for graded in self._attempts.pending_of(name):
            await graded.wait()
        return turn

    async def _until_research_is_over(self) -> None:
        """In a warm start, wait until every agent has finished its research."""
        query = """SELECT recipient FROM mail JOIN agents ON principal = recipient
            WHERE run = ? AND kind = 'research' AND state NOT IN ('failed', 'paused')"""
        while reading := [row["recipient"] for row in self._ledger.rows(query, self._view.plan.id)]:
            if self._view.principal in reading:
                return
            await self._ledger.grown()

    async def _wait_while(self, blocked: Blocked) -> None:
        await self._enter("paused", str(blocked))
        await self._loop.until_unblocked(blocked)

    async def _enter(self, state: Literal["paused", "failed"], reason: str) -> None:
        changed = AgentChanged(state=state, reason=reason)
        await self._ledger.append(Fact(changed, self._view.principal, self._view.plan.id))
