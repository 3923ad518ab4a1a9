"""Asks and workflows as people see them."""

from typing import Any

from appliance.documents import Model
from appliance.skills.reports import DraftState
from appliance.work.driver import Work


class Outcome(Model):
    changed: list[str]
    patch: str | None
    """None if it is too large for JSON, is not UTF-8, or has been purged."""
    tokens: int
    usd: float
    drafts: list[DraftState]


class AskSummary(Work):
    mode: str
    harness: str
    prompt: str
    """The first prompt that it was given. A list has only the start of each."""


class AskDetails(AskSummary, Outcome):
    answer: str | None
    """None while its last request is unanswered, and once the answer has been purged."""
    draft: str | None


class WorkflowHeading(Work):
    state: str  # type: ignore[assignment]
    """As for any work, or `waiting` while it waits for an answer."""
    name: str
    phase: str | None


class WorkflowSummary(WorkflowHeading):
    children: int


class Child(Model):
    number: int
    principal: str
    label: str | None
    phase: str | None
    state: str
    detail: str
    tokens: int


class AskedQuestion(Model):
    id: str
    prompt: str
    kind: str
    choices: list[str]
    default: bool | str | None
    answered: bool
    by: str | None
    answer: bool | str | None


class AnsweredQuestion(Model):
    id: str
    workflow: str
    answer: bool | str


class WorkflowDetails(WorkflowHeading, Outcome):
    result: Any
    output: str
    """What its script printed."""
    children: list[Child]
    log: list[str]
    since: int
    """The event that began its last pass."""
    questions: list[AskedQuestion]
