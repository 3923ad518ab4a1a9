"""Events of model calls and providers."""

from typing import Any, Self

from appliance.caller import DoorEvent, Refusal
from appliance.gateway.providers import Provider
from appliance.gateway.usage import Usage
from appliance.ledger.events import Event, Omitted


class CallStarted(DoorEvent):
    """`usage` and `usd` are the most that it could cost."""

    TYPE = "call.started"
    id: str
    api: str
    model: str
    provider: str
    key: str
    """The fingerprint of the provider's key."""
    rule: str
    lowered_cap: Omitted[int] = None
    usage: Usage
    usd: float | None
    bytes: int
    request_sha256: Omitted[str] = None
    """The body's digest, recorded in its place under `bodies: digests`."""


class CallEnded(DoorEvent):
    TYPE = "call.ended"
    id: str
    status: int | None
    problem: str | None
    estimated: bool
    reported: dict[str, Any]
    """The provider's own `usage` object."""
    stored: list[str]
    usage: Usage
    usd: float | None
    bytes: int
    response_sha256: Omitted[str] = None


class CallDenied(Refusal):
    TYPE = "call.denied"
    model: str | None = None
    status: int

    def generalized(self, reason: str) -> Self:
        return type(self)(reason=reason, status=self.status)


class ProviderAdded(Event, Provider):
    TYPE = "provider.added"
    id: str
    key: str
    """The fingerprint of the provider's key."""


class ProviderRotated(ProviderAdded):
    TYPE = "provider.rotated"


class ProviderRemoved(Event):
    TYPE = "provider.removed"
    id: str
