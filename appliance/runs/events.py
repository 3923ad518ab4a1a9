"""Events of runs, their agents and their attempts."""

from typing import Any, Literal

from appliance.caller import DoorEvent, Refusal
from appliance.ledger.events import Event, Omitted
from appliance.policy.model import Policy
from appliance.runs.migration import Move
from appliance.runs.notes import File
from appliance.runs.plan import Plan, Seat
from appliance.tasks.config import Heartbeat, Stop

_SEAT_TEXTS = ("seats.*.role", "seats.*.options.command", "seats.*.options.env")
_TASK_TEXTS = (
    *("task.description", "task.tips", "grader.args", "grader.setup", "workspace.setup"),
    *("agents.runtime_options", "agents.assignments.*.runtime_options", "agents.heartbeat.*.prompt"),
)


class RunStarted(Event, Plan):
    TYPE = "run.started"
    TEXTS = (*_SEAT_TEXTS, "heartbeats.*.prompt", *(f"task.config.{path}" for path in _TASK_TEXTS))
    name: str
    direction: str
    islands: dict[str, int]


class RunResumed(Event):
    """A run goes on.

    With a `commit` it is a rewind: the `rewound` agents go there, and the `archived` attempts are set aside.
    """

    TYPE = "run.resumed"
    TEXTS = _SEAT_TEXTS
    id: str
    commit: str | None
    rewound: list[str]
    archived: list[str]
    stop: Stop
    policy: Policy
    seats: dict[str, Seat]


class RunEnded(Event):
    TYPE = "run.ended"
    TEXTS = ("detail",)
    id: str
    reason: str
    """The stop condition that it met, or `stopped` or `failed`."""
    detail: str


class AgentChanged(Event):
    TYPE = "agent.changed"
    TEXTS = ("reason",)
    state: Literal["paused", "failed"]
    reason: str


class AgentsMigrated(Event):
    TYPE = "agents.migrated"
    cycle: int
    at: int
    """How many real attempts the run had."""
    moves: list[Move]


class HeartbeatsChanged(Event):
    TYPE = "heartbeats.changed"
    TEXTS = ("heartbeats.*.prompt",)
    agent: str
    heartbeats: list[Heartbeat]


class AttemptSubmitted(Event):
    TYPE = "attempt.submitted"
    TEXTS = ("title",)
    id: str
    agent: str
    commit: str
    base: str
    title: str
    budget_class: str
    shared_state: int | None = None
    """The last event that had changed the notes of its island."""


class AttemptGraded(Event):
    TYPE = "attempt.graded"
    TEXTS = ("feedback", "parts", "metadata")
    id: str
    status: str
    score: float | None
    feedback: str
    budget_class: str
    separation: str
    parts: Omitted[dict[str, Any]] = None
    metadata: Omitted[str] = None
    """The grader's metadata, as JSON."""
    sandboxes: Omitted[list[str]] = None
    checkout: Omitted[str] = None
    """The SHA-256 of what was graded."""
    heartbeats: Omitted[list[str]] = None


class SubmissionRefused(Refusal):
    TYPE = "submission.refused"
    TEXTS = ("reason",)


class CommitFetched(DoorEvent):
    TYPE = "commit.fetched"
    commit: str


class SharedPublished(DoorEvent):
    TYPE = "shared.published"
    TEXTS = ("files.*.path",)
    agent: str
    island: int
    files: list[File]
