"""Attempts and agents as the API shows them. `queries.py` makes rows of these shapes."""

from appliance.documents import Model
from appliance.tasks.config import Heartbeat


class AttemptHeading(Model):
    id: str
    agent: str
    commit: str
    base: str
    """The commit that it was built on."""
    title: str
    time: str
    budget_class: str
    status: str
    score: float | None
    archived: int
    """1 if a rewind has set it aside, and otherwise 0."""


class Attempt(AttemptHeading):
    run: str
    feedback: str
    separation: str | None
    seq: int
    """The event that submitted it."""
    graded: int | None
    """The event that graded it."""


class AttemptWithParent(Attempt):
    parent: str | None
    """The attempt that it was built on, or None for the seed."""


class AttemptDetails(AttemptWithParent):
    lineage: list[str]
    """The commits that it was built on, nearest first."""
    diff: str


class RunAgent(Model):
    agent: str
    island: int
    state: str
    reason: str | None
    last_turn: str | None
    head: str
    """The last commit that it submitted or checked out."""
    attempts: int
    best: float | None


class RunAgentStatus(RunAgent):
    worktree: str
    halted: bool


class AgentHeartbeat(Heartbeat):
    agent: str


class SharedFile(Model):
    """One version of a note or a shared skill."""

    agent: str
    island: int
    kind: str
    path: str
    blob: str
    size: int
    time: str
    seq: int
    """The event that published it."""
    number: int
    """Its place among that event's files."""
