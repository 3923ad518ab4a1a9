"""The events that are the same for every kind of work."""

from typing import Literal

from appliance.ledger.events import Event

EndState = Literal["completed", "failed", "aborted", "paused", "stopped"]


class Ended(Event):
    """A base for a kind's own event, with the fields that `tables.ended` reads by default."""

    TEXTS = ("detail",)
    id: str
    state: EndState
    code: str | None = None
    detail: str = ""


class WorkRemoved(Event):
    TYPE = "work.removed"
    id: str


class WorkPurged(Event):
    TYPE = "work.purged"
    id: str


class GarbageCollected(Event):
    TYPE = "garbage.collected"
    paths: list[str]
