"""An event for tests of the ledger itself."""

from appliance.ledger.events import Event, Omitted


class Noted(Event):
    TYPE = "noted"
    TEXTS = ("secret",)
    id: Omitted[str] = None
    text: Omitted[str] = None
    secret: Omitted[str] = None
