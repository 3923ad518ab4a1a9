"""Events of asks and workflows."""

from typing import Any, Literal

from appliance.caller import DoorEvent
from appliance.ledger.events import Event
from appliance.work.events import Ended
from appliance.workflows.plan import Plan, Setup

_SETUP_TEXTS = ("setup.options.command", "setup.options.env")


class AskStarted(Event):
    TYPE = "ask.started"
    TEXTS = ("prompt", *_SETUP_TEXTS)
    id: str
    setup: Setup
    prompt: str


class AskResumed(AskStarted):
    TYPE = "ask.resumed"


class AskEnded(Ended):
    TYPE = "ask.ended"


class AgentReplied(Event):
    """An agent finished a turn. The event's blob is the `answer`."""

    TYPE = "agent.replied"
    TEXTS = ("detail",)
    id: str
    turn: str | None
    outcome: str
    detail: str
    commit: str | None


class WorkflowStarted(Event, Plan):
    TYPE = "workflow.started"
    TEXTS = ("script", "args", *_SETUP_TEXTS)


class WorkflowResumed(WorkflowStarted):
    TYPE = "workflow.resumed"
    VERSION = 2
    retry_failed: bool
    """Whether the calls that failed are made again. After a pause they are not."""


class WorkflowPausing(Event):
    TYPE = "workflow.pausing"
    id: str


class WorkflowEnded(Ended):
    """A workflow ended. The event's blobs are the `result`, and what the script printed."""

    TYPE = "workflow.ended"
    commit: str | None


class WorkflowSaved(Event):
    TYPE = "workflow.saved"
    name: str
    script: str


class WorkflowBegan(DoorEvent):
    """The script has compiled, and begins a pass."""

    TYPE = "workflow.began"
    name: str | None


class WorkflowLogged(DoorEvent):
    TYPE = "workflow.logged"
    TEXTS = ("text",)
    text: str
    is_phase: bool


class ChildStarted(Event):
    TYPE = "child.started"
    TEXTS = ("label", "phase")
    id: str
    number: int
    key: str
    label: str | None
    phase: str | None
    base: str
    model: str | None


class ChildEnded(Event):
    TYPE = "child.ended"
    TEXTS = ("detail",)
    id: str
    state: Literal["completed", "failed"]
    detail: str


class JournalWritten(Event):
    """A call of `agent` finished. The event's blob is the `result` that the script is given."""

    TYPE = "journal.written"
    id: str
    key: str
    child: str
    ok: bool
    commit: str
    tokens: int


class QuestionAsked(Event):
    TYPE = "question.asked"
    TEXTS = ("question.prompt", "question.choices", "question.default")
    id: str
    key: str
    question: dict[str, Any]


class QuestionAnswered(Event):
    TYPE = "question.answered"
    TEXTS = ("answer.value",)
    id: str
    answer: dict[Literal["value"], bool | str]
