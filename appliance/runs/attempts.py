"""A run's attempts: queued, graded, and recorded in one step with the heartbeats and migration that they cause."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from appliance import workers
from appliance.errors import Failure
from appliance.grading.grader import PreparedTask
from appliance.grading.queue import FairQueue
from appliance.grading.results import Result
from appliance.launch.controls import Interrupted
from appliance.ledger.reader import Row
from appliance.ledger.writer import Blobs, Fact
from appliance.parts import Parts
from appliance.repos.store import Store
from appliance.runs import heartbeats, islands, prompts, standing
from appliance.runs.events import AttemptGraded, AttemptSubmitted
from appliance.runs.plan import Plan
from appliance.turns.mail import Mail
from sandbox.errors import SandboxError

RETRY_SECONDS = (0.2, 2)
log = logging.getLogger(__name__)


class Attempts:
    def __init__(self, plan: Plan, parts: Parts, changed: asyncio.Event) -> None:
        self._plan = plan
        self._changed = changed
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._grading = parts.grading
        self._mailboxes = parts.mailboxes
        self._direction = plan.task.config.grader.direction
        self.scratch = parts.home.scratch / plan.id
        self.store = Store(plan.task.folder / "git", self.scratch)
        self.pending: dict[str, tuple[Row, asyncio.Event]] = {}
        self._queue = FairQueue()
        self._held: set[asyncio.Task[None]] = set()
        recorded = list(self._ledger.rows("SELECT * FROM attempts WHERE run = ? ORDER BY graded, seq", plan.id))
        self.standings = standing.tally(recorded, self._direction)
        for attempt in recorded:
            if attempt["status"] == "pending":
                self.pending[attempt["id"]] = attempt, asyncio.Event()
                self._queue.put(attempt["agent"], attempt["id"])

    @property
    def real(self) -> int:
        return sum(len(each.real) for each in self.standings.values())

    @property
    def stop_reason(self) -> str | None:
        return standing.stop_reason(self._plan.stop, self.standings.values(), self._direction)

    def pending_of(self, agent: str) -> list[asyncio.Event]:
        return [graded for attempt, graded in self.pending.values() if attempt["agent"] == agent]

    def add(self, submitted: AttemptSubmitted) -> asyncio.Future[None]:
        attempt = submitted.model_dump()

        def forget_if_unrecorded(recorded: asyncio.Future[None]) -> None:
            if recorded.exception():
                del self.pending[attempt["id"]]
            else:
                self._queue.put(attempt["agent"], attempt["id"])

        self.pending[attempt["id"]] = attempt, asyncio.Event()
        recorded = self._ledger.append(Fact(submitted, self._principal(attempt), self._plan.id))
        recorded.add_done_callback(forget_if_unrecorded)
        return recorded

    def _principal(self, attempt: Row) -> str:
        return f"{self._plan.id}/{attempt['agent']}"

    async def work(self, prepared: PreparedTask) -> None:
        """Grade attempts one after another, until cancelled."""
        try:
            while True:
                attempt = self.pending[await self._queue.get()][0]
                try:
                    await self._grade(prepared, attempt)
                except Interrupted:
                    self._hold(attempt, 0)
                except Failure as error:  # the ledger could not take the result
                    log.warning("%s will be graded again: %s", attempt["id"], error)
                    self._hold(attempt, 5)
        finally:
            for task in self._held:
                task.cancel()

    def _hold(self, attempt: Row, seconds: float) -> None:
        """Put the attempt back in the queue once its agent is not halted, without keeping others waiting."""

        async def requeue() -> None:
            await asyncio.sleep(seconds)
            for role in ("grader", "candidate"):
                await self._controls.until_released(f"{self._principal(attempt)}/{role}")
            self._queue.put(attempt["agent"], attempt["id"])

        task = asyncio.create_task(requeue())
        self._held.add(task)
        task.add_done_callback(self._held.discard)

    async def _grade(self, prepared: PreparedTask, attempt: Row) -> None:
        checkout = self._plan.task.folder / f"checkout-{attempt['id']}"
        tune = attempt["budget_class"] == "tune"
        workers.charge_to(self._principal(attempt))
        for pause in (*RETRY_SECONDS, None):
            try:
                self._controls.check(self._principal(attempt))
                digest = await workers.run(self.store.check_out, attempt["commit"], checkout, limits=workers.BULK)
                result = await self._grading.grade(
                    prepared, checkout, self._principal(attempt), run=self._plan.id, tune=tune
                )
                logs = await self._ledger.keep_all(result.logs)
            except Interrupted:
                raise
            except (SandboxError, Failure, OSError) as error:
                if pause is None:
                    ours = Result(None, f"the appliance could not grade this, so it may be submitted again: {error}")
                    await self._record(attempt | {"status": "error"}, ours, {})
                    return
                await asyncio.sleep(pause)
            else:
                await self._count(attempt, replace(result, private=result.private | {"checkout": digest}), logs)
                return
            finally:
                checkout.unlink(missing_ok=True)

    async def _count(self, attempt: Row, result: Result, logs: Blobs) -> None:
        agent = attempt["agent"]
        direction = self._direction
        mine = self.standings[agent]
        budget_class = "grader_error" if result.problem in ("grader_error", "timeout") else attempt["budget_class"]
        if result.score is None:
            status = "timeout" if result.problem == "timeout" else "crashed"
        else:
            status = standing.status(result.score, mine.best, direction)

        before = replace(mine, real=list(mine.real))
        was_real = budget_class == "real"
        mine.add(result.score, budget_class, direction)
        everyone = sum(each.evaluations for each in self.standings.values())
        fired = standing.due(heartbeats.of(self._ledger, self._plan, agent), mine, everyone, was_real, direction)
        mail = [
            Mail(self._principal(attempt), "heartbeat", prompts.heartbeat(beat.name, beat.prompt)) for beat in fired
        ]
        moves, notices = (
            islands.migrate(self._ledger, self._controls, self._plan, self.standings) if was_real else ([], [])
        )

        result = replace(result, private=result.private | {"heartbeats": [beat.name for beat in fired]})
        try:
            await self._record(
                attempt | {"status": status, "budget_class": budget_class}, result, logs, mail + notices, moves
            )
        except Failure:
            self.standings[agent] = before
            raise

    async def _record(
        self, attempt: Row, result: Result, logs: Blobs, mail: Sequence[Mail] = (), also: Sequence[Fact] = ()
    ) -> None:
        run = self._plan.id
        author = self._principal(attempt)
        attempt = attempt | {"score": result.score, "feedback": result.feedback}
        event = AttemptGraded(
            **{key: attempt[key] for key in ("id", "status", "score", "feedback", "budget_class")},
            separation=self._plan.task.config.grader.separation,
            **result.private,
        )
        graded = Fact(event, f"{author}/grader", run, logs)
        mail = [Mail(author, "result", prompts.result(attempt)), *mail]
        entry = self.pending.pop(attempt["id"])
        try:
            await self._mailboxes.post(mail, "appliance", run, [graded, *also])
        except Failure:
            self.pending[attempt["id"]] = entry
            raise
        entry[1].set()
        self._changed.set()
