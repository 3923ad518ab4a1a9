"""Events of turns and mail. A piece of mail is named by the number of its event."""

from typing import Literal

from appliance.ledger.events import Event, Omitted

TurnOutcome = Literal["completed", "failed", "interrupted"]


class MailSent(Event):
    TYPE = "mail.sent"
    TEXTS = ("text",)
    to: str
    kind: str
    text: str


class TurnStarted(Event):
    TYPE = "turn.started"
    id: str
    sandbox: str
    mail: list[int]
    skills: Omitted[dict[str, str]] = None
    """The digest of each that it was given, unless there are so many that only `selection` names them."""
    selection: Omitted[str] = None


class TurnMailed(Event):
    """Mail reached a turn that had already started."""

    TYPE = "turn.mailed"
    id: str
    mail: list[int]


class ConversationNamed(Event):
    TYPE = "turn.conversation"
    id: str
    conversation: str | None


class TurnEnded(Event):
    TYPE = "turn.ended"
    TEXTS = ("detail",)
    id: str
    outcome: TurnOutcome
    detail: str
    consumed: list[int]
    unread: Omitted[list[int]] = None
    """The mail of a turn whose harness never started."""
