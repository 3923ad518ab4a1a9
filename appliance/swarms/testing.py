"""Runs a Fork's pinned tests, one after another. Their results are evidence, and decide nothing."""

import json
from collections.abc import Collection, Sequence

from appliance import workers
from appliance.gateway import calls
from appliance.launch.images import Say
from appliance.ledger.reader import Row
from appliance.swarms.definition import Grader, Test
from appliance.swarms.events import Limited, MessageSent, TestRecorded, TurnRecorded
from appliance.swarms.journal import Journal
from appliance.swarms.scope import Scope
from appliance.tasks import importing
from appliance.workers import scratch
from graders.archive import FILE, Entry

EVENTS_FILE = ".swarm/events.json"


def consequences(inputs: Collection[str], events: Sequence[Row]) -> list[Row]:
    """Return what the inputs caused, directly or not. Nothing counts that came of a turn which did not complete."""
    failed = {
        each["id"] for each in events if each["type"] == TurnRecorded.TYPE and each["data"]["outcome"] != "completed"
    }
    causes = set(inputs)
    found = []
    for event in events:
        turn = None if event["type"] == MessageSent.TYPE else event["data"].get("turnId")
        if causes.intersection(event["causation"]) and turn not in failed:
            causes.add(event["id"])
            found.append(event)
    return found


def why_failed(test: Test, inputs: Collection[str], events: Sequence[Row]) -> str | None:
    """Return why the test failed, or None. `events` are all that followed its inputs."""
    if runaway := [each for each in events if each["type"] == Limited.TYPE and each["causation"]]:
        return str(runaway[0]["data"]["reason"])
    if any(each["type"] == test.expect.event_type for each in consequences(inputs, events)):
        return None
    failures = [
        each["data"]["failure"] for each in events if each["type"] == TurnRecorded.TYPE and each["data"]["failure"]
    ]
    return f"no {test.expect.event_type} followed from it" + (
        f"; a turn failed: {failures[0][:500]}" if failures else ""
    )


def evidence(journal: Journal, tests: Sequence[Test]) -> list[Row]:
    """Return each test's latest result, and how often it was run, so that one lucky pass cannot pose as more."""
    results = journal.find(TestRecorded.TYPE, scope=journal.scope)
    blank = dict.fromkeys(("event", "passed", "detail", "score", "direction", "grader", "usd", "tokens"))
    rows = []
    for test in tests:
        own = [each for each in results if each["data"]["testId"] == test.id]
        row = {"id": test.id, "runs": len(own), **blank}
        if own:
            row |= {"event": own[-1]["id"], **own[-1]["data"]}
        rows.append(row)
    return rows


async def run(scope: Scope, test: Test, say: Say) -> None:
    """Raises: Failure, if the Fork cannot work. That is no result."""
    journal = scope.journal
    ledger = scope.resources.ledger
    actor = f"test/{test.id}"
    await scope.until_idle()
    start = journal.fork(journal.scope)["frontier"]
    inputs = await scope.post(actor, [each.data for each in test.input_events])
    await scope.until_idle()
    events = journal.find(scope=journal.scope, after=start)
    detail = why_failed(test, inputs, events)
    data = {
        "test_id": test.id,
        "passed": not detail,
        "detail": detail,
        **calls.spent(ledger, journal.principal("")[:-1], start)._asdict(),
    }
    if test.grader and not detail:
        data |= await _grade(scope, test.grader, events, say)
    await ledger.append(journal.fact(TestRecorded.model_validate(data), actor, inputs))


async def _grade(scope: Scope, grader: Grader, events: Sequence[Row], say: Say) -> Row:
    """Grade the agent's workspace as the test left it, with the test's events beside it."""
    resources = scope.resources
    principal = scope.journal.principal(grader.agent)
    task, policy = await importing.load(resources.graders / grader.task, (), scope.setup.policy)
    head = scope.journal.heads("agent")[grader.agent]
    events_file = Entry(EVENTS_FILE, FILE, json.dumps(events).encode())
    async with scratch.folder(resources.home) as folder:
        taken = (await importing.take(task, folder)).snapshot
        checkout = folder / "checkout"
        await workers.run(resources.workspaces.write_archive, head, events_file, checkout, limits=workers.BULK)
        prepared = await resources.grading.prepare(taken, policy, principal, say)
        result = await resources.grading.grade(prepared, checkout, principal)
    return {
        "passed": result.score is not None,
        "detail": result.feedback[:1000] or None,
        "score": result.score,
        "direction": task.config.grader.direction,
        "grader": {"task": grader.task, "separation": task.config.grader.separation, **taken.digests},
    }
