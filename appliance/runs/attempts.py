"""A run's attempts: accepted through the door, queued, graded, and recorded with the mail that they cause."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from appliance.errors import BadInput, Failure, NotFound
from appliance.grading.grader import Bench, Grading
from appliance.grading.queue import MAX_PENDING_PER_AGENT, FairQueue
from appliance.grading.results import Result
from appliance.ids import new_id
from appliance.launch.controls import Interrupted
from appliance.launch.launcher import Launcher
from appliance.ledger.reader import Row
from appliance.ledger.writer import Fact
from appliance.repos.store import Inspectors, Store
from appliance.runs import prompts, standing
from appliance.runs.plan import Plan
from appliance.runs.standing import Standing
from appliance.tasks import editable
from appliance.tasks.snapshot import file_digest
from appliance.turns.mail import Mail, Mailboxes
from graders import archive
from sandbox.errors import SandboxError

RETRY_SECONDS = (0.2, 2)
UNGRADED = ("pending", "error", "cancelled")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    agent: str
    commit: str
    base: str
    title: str
    tune: bool


class Attempts:
    def __init__(
        self,
        plan: Plan,
        launcher: Launcher,
        mailboxes: Mailboxes,
        inspectors: Inspectors,
        on_graded: Callable[[], None],
    ) -> None:
        self._plan, self._config, self._launcher = plan, plan.task.config, launcher
        self._ledger, self._mailboxes, self._inspectors, self._on_graded = (
            launcher.ledger,
            mailboxes,
            inspectors,
            on_graded,
        )
        self.store = Store(plan.task.folder / "git")
        self.standings: defaultdict[str, Standing] = defaultdict(Standing)
        self.pending: dict[str, tuple[Row, asyncio.Event]] = {}
        self._queue = FairQueue()
        self._held: set[asyncio.Task[None]] = set()
        for attempt in self._ledger.rows("SELECT * FROM attempts WHERE run = ? ORDER BY graded, seq", plan.id):
            if attempt["status"] == "pending":
                self._enqueue(attempt)
            elif attempt["status"] not in UNGRADED:
                self.standings[attempt["agent"]].add(
                    attempt["score"], attempt["budget_class"], self._config.grader.direction
                )

    @property
    def stop_reason(self) -> str | None:
        return standing.stop_reason(self._config.run.stop, self.standings.values(), self._config.grader.direction)

    def pending_of(self, agent: str) -> list[asyncio.Event]:
        return [graded for attempt, graded in self.pending.values() if attempt["agent"] == agent]

    def may_see(self, agent: str, attempt: Row) -> bool:
        return self._config.sharing.attempts or attempt["agent"] == agent

    def find(self, agent: str, name: str) -> Row:
        """By id or by the start of its commit. One that the agent may not see does not exist."""
        by_commit = 'SELECT * FROM attempts WHERE run = ?1 AND "commit" >= ?2 AND "commit" < ?2 || \'g\''
        query = "SELECT * FROM attempts WHERE run = ? AND id = ?" if name.startswith("attempt-") else by_commit
        found = (
            [each for each in self._ledger.rows(query, self._plan.id, name) if self.may_see(agent, each)]
            if len(name) >= 4
            else []
        )
        if len(found) != 1:
            is_seed = len(name) >= 4 and self._plan.seed.startswith(name)
            raise NotFound(f"{name[:64]} is {'ambiguous' if found else 'the seed, ' * is_seed + 'not an attempt'}")
        return found[0]

    def visible_commit(self, agent: str, name: str) -> str:
        return name if name == self._plan.seed else str(self.find(agent, name)["commit"])

    def check_open(self, agent: str, tune: bool) -> None:
        limit = min(self._config.grader.max_pending_per_agent or MAX_PENDING_PER_AGENT, MAX_PENDING_PER_AGENT)
        if len(self.pending_of(agent)) >= limit:
            raise Failure(f"you have {limit} attempt{'s' * (limit > 1)} waiting to be graded; `coral wait` first")
        real = sum(len(each.real) for each in self.standings.values())
        real += sum(attempt["budget_class"] == "real" for attempt, _ in self.pending.values())
        if self.stop_reason or (not tune and real >= (self._config.run.stop.max_real_attempts or real + 1)):
            raise Failure("the run is ending, and takes no more attempts")

    async def submit(self, submission: Submission, packs: Path) -> Row:
        agent, commit, plan = submission.agent, submission.commit, self._plan
        base = self.visible_commit(agent, submission.base)
        await asyncio.to_thread(self.store.receive, self._inspectors, packs, commit, base)
        changed = await asyncio.to_thread(self.store.changed, base, commit)
        if not changed and not self._may_repeat(agent, base, submission.tune):
            raise BadInput("nothing has changed since the last attempt")
        # The base has passed this check, so only what differs from it can fail.
        if forbidden := editable.frozen(changed, self._config.task.editable):
            names = ", ".join(map(ascii, forbidden[:10])) + ", ..." * (len(forbidden) > 10)
            raise BadInput(
                f"this changes {names}, and the task lets you change only {', '.join(self._config.task.editable)}"
            )

        if earlier := self._ledger.row('SELECT * FROM attempts WHERE run = ? AND "commit" = ?', plan.id, commit):
            if earlier["agent"] != agent:
                raise BadInput("that commit is already an attempt")
            return earlier
        self.check_open(agent, submission.tune)  # again, with no await between it and the record
        title = " ".join(submission.title.split())[:200]
        data = {"id": new_id("attempt"), "agent": agent, "commit": commit, "base": base, "title": title}
        data["budget_class"] = "tune" if submission.tune else "real"
        recorded = self._ledger.append(Fact("attempt.submitted", f"{plan.id}/{agent}", data, plan.id))
        if not recorded.done():
            self._enqueue(self.find(agent, data["id"]))
        await asyncio.shield(recorded)
        return self.find(agent, data["id"])

    def _may_repeat(self, agent: str, base: str, tune: bool) -> bool:
        """The seed has no score yet. Nor has an attempt that we failed to grade, or that was only a trial."""
        if base == self._plan.seed:
            return False
        earlier = self.find(agent, base)
        return earlier["status"] in ("error", "cancelled") or (earlier["budget_class"] == "tune" and not tune)

    def _enqueue(self, attempt: Row) -> None:
        self.pending[attempt["id"]] = attempt, asyncio.Event()
        self._queue.put(attempt["agent"], attempt["id"])

    async def work(self, grading: Grading, bench: Bench) -> None:
        """Grade attempts one after another, until cancelled."""
        try:
            while True:
                attempt = self.pending[await self._queue.get()][0]
                try:
                    await self._grade(grading, bench, attempt)
                except Interrupted:
                    self._hold(attempt, 0)
                except Failure as error:  # the ledger could not take the result
                    log.warning("%s will be graded again: %s", attempt["id"], error)
                    self._hold(attempt, 5)
                self._inspectors.warm()
        finally:
            for task in self._held:
                task.cancel()

    def _hold(self, attempt: Row, seconds: float) -> None:
        """Put it back in the queue once its agent is not halted, without keeping others waiting."""

        async def requeue() -> None:
            await asyncio.sleep(seconds)
            for role in ("grader", "candidate"):
                await self._launcher.controls.until_released(f"{self._plan.id}/{attempt['agent']}/{role}")
            self._queue.put(attempt["agent"], attempt["id"])

        self._held.add(task := asyncio.create_task(requeue()))
        task.add_done_callback(self._held.discard)

    async def _grade(self, grading: Grading, bench: Bench, attempt: Row) -> None:
        checkout, principal = (
            self._plan.task.folder / f"checkout-{attempt['id']}",
            f"{self._plan.id}/{attempt['agent']}",
        )

        def check_out() -> str:
            archive.write(self.store.files(attempt["commit"]), str(checkout))
            return file_digest(checkout)

        try:
            for pause in (*RETRY_SECONDS, None):
                try:
                    digest = await asyncio.to_thread(check_out)
                    result = await grading.grade(
                        bench, checkout, principal, run=self._plan.id, tune=attempt["budget_class"] == "tune"
                    )
                    break
                except Interrupted:
                    raise
                except (SandboxError, Failure, OSError) as error:
                    if pause is None:
                        return await self._abandon(attempt, "error", f"the appliance could not grade this: {error}")
                    await asyncio.sleep(pause)
        finally:
            checkout.unlink(missing_ok=True)
        return await self._record(attempt, result, digest)

    async def _record(self, attempt: Row, result: Result, digest: str) -> None:
        agent, direction = attempt["agent"], self._config.grader.direction
        mine = self.standings[agent]
        budget_class = "grader_error" if result.problem in ("grader_error", "timeout") else attempt["budget_class"]
        if result.score is None:
            status = "timeout" if result.problem == "timeout" else "crashed"
        else:
            status = standing.status(result.score, mine.best, direction)
        before = Standing(mine.evaluations, list(mine.real), mine.best)
        mine.add(result.score, budget_class, direction)
        everyone = sum(each.evaluations for each in self.standings.values())
        fired = standing.due(self._plan.heartbeats, mine, everyone, budget_class == "real", direction)

        verdict = {"status": status, "score": result.score, "feedback": result.feedback, "budget_class": budget_class}
        details = {**result.private, "checkout": digest, "heartbeats": [beat.name for beat in fired]}
        try:
            await self._conclude(
                attempt, verdict, details, result.logs, [prompts.heartbeat(b.name, b.prompt) for b in fired]
            )
        except Failure:
            self.standings[agent] = before
            raise

    async def _abandon(self, attempt: Row, status: str, reason: str) -> None:
        verdict = {"status": status, "score": None, "feedback": reason, "budget_class": attempt["budget_class"]}
        await self._conclude(attempt, verdict, {}, {}, [])

    async def cancel_pending(self) -> None:
        for attempt, _ in list(self.pending.values()):
            if self._ledger.value("SELECT status FROM attempts WHERE id = ?", attempt["id"]) == "pending":
                await self._abandon(attempt, "cancelled", "the run was stopped before this was graded")

    async def _conclude(
        self, attempt: Row, verdict: Row, details: Row, logs: dict[str, bytes], heartbeats: list[str]
    ) -> None:
        run, to = self._plan.id, f"{self._plan.id}/{attempt['agent']}"
        data = {"id": attempt["id"], **verdict, "separation": self._config.grader.separation, **details}
        mail = [
            Mail(to, "result", prompts.result(attempt | verdict)),
            *(Mail(to, "heartbeat", text) for text in heartbeats),
        ]
        recorded = self._mailboxes.post(
            mail, "appliance", run, [Fact("attempt.graded", f"{to}/grader", data, run, logs)]
        )
        entry = self.pending.pop(attempt["id"])
        try:
            await recorded
        except Failure:
            self.pending[attempt["id"]] = entry
            raise
        entry[1].set()
        self._on_graded()
