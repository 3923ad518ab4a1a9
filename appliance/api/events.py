"""Events that say which account did what."""

from appliance.ledger.events import Event, Omitted


class ChangeRequested(Event):
    TYPE = "change.requested"
    method: str
    path: str
    via: str


class AccessDenied(ChangeRequested):
    TYPE = "access.denied"
    reason: str
    count: int


class BodiesRead(Event):
    TYPE = "bodies.read"
    id: str
    """`NAME/bodies`, so that it is not part of that thing's own story."""
    at: Omitted[str] = None
    """When, if no supervisor was running then."""


class DashboardEntered(Event):
    TYPE = "dashboard.entered"


class ExecRequested(Event):
    TYPE = "exec.requested"
    id: str


class ReceiptIssued(Event):
    TYPE = "receipt.issued"
    id: str
