"""Turns a pack from an agent into a recorded attempt, or refuses it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from appliance import workers
from appliance.caller import Caller
from appliance.door import packs
from appliance.errors import BadInput, Failure
from appliance.grading.queue import MAX_PENDING_PER_AGENT
from appliance.ids import new_id
from appliance.ledger.reader import Row
from appliance.runs.attempts import Attempts
from appliance.runs.events import AttemptSubmitted
from appliance.runs.view import View
from appliance.tasks import editable
from appliance.turns import mail


@dataclass(frozen=True)
class Submission:
    commit: str
    base: str
    title: str
    tune: bool


def check_open(attempts: Attempts, view: View, tune: bool) -> None:
    config = view.plan.task.config
    limit = min(config.grader.max_pending_per_agent or MAX_PENDING_PER_AGENT, MAX_PENDING_PER_AGENT)
    if len(attempts.pending_of(view.agent)) >= limit:
        noun = "attempts" if limit > 1 else "attempt"
        raise Failure(f"you have {limit} {noun} waiting to be graded; `coral wait` first")
    if mail.count_waiting(view.ledger, view.principal, "research"):
        raise Failure("this turn is for research; write what you learn in /notes")
    real = attempts.real + sum(attempt["budget_class"] == "real" for attempt, _ in attempts.pending.values())
    if attempts.stop_reason or (not tune and real >= (view.plan.stop.max_real_attempts or real + 1)):
        raise Failure("the run is ending, and takes no more attempts")


async def accept(caller: Caller, attempts: Attempts, view: View, submission: Submission, folder: Path) -> Row:
    commit = submission.commit
    base = view.commit(submission.base)
    patterns = view.plan.task.config.task.editable
    await packs.accept(caller, attempts.store, folder, commit, base)
    # The base has passed this check, so only what differs from it can fail.
    has_changes, forbidden = await workers.run(editable.check_commit, attempts.store, base, commit, patterns)
    if not has_changes and not _may_repeat(_by_commit(view, base), submission.tune):
        raise BadInput("nothing has changed since the last attempt")
    if forbidden:
        names = ", ".join(map(ascii, forbidden[:10]))
        if len(forbidden) > 10:
            names += ", ..."
        raise BadInput(f"this changes {names}, and the task lets you change only {', '.join(patterns)}")
    if _by_commit(view, commit):  # a retry, by a client that missed our answer
        return view.attempt(commit)

    check_open(attempts, view, submission.tune)  # again, with no await between it and the record
    notes = view.ledger.value("SELECT max(seq) FROM shared WHERE run = ? AND island = ?", view.plan.id, view.island)
    attempt = AttemptSubmitted(
        id=new_id("attempt"),
        agent=view.agent,
        commit=commit,
        base=base,
        title=" ".join(submission.title.split())[:200],
        budget_class="tune" if submission.tune else "real",
        shared_state=notes,
    )
    await asyncio.shield(attempts.add(attempt))
    return view.attempt(attempt.id)


def _by_commit(view: View, commit: str) -> Row | None:
    return view.ledger.row('SELECT * FROM attempts WHERE run = ? AND "commit" = ?', view.plan.id, commit)


def _may_repeat(earlier: Row | None, tune: bool) -> bool:
    """Return whether an unchanged commit may be submitted again: if we failed to grade it, or it was only a trial."""
    return earlier is not None and (earlier["status"] == "error" or (earlier["budget_class"] == "tune" and not tune))
