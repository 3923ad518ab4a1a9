"""Model calls and providers as the API shows them. `calls.py` and `spend.py` make rows of these shapes."""

from typing import Literal

from appliance.documents import Model
from appliance.gateway.providers import Provider
from appliance.ledger.events import Omitted


class TokenCounts(Model):
    input: int
    output: int
    cache_read: int
    cache_write: int


class CallHeading(Model):
    id: str
    seq: int
    time: str
    run: str | None
    principal: str
    turn: str | None
    model: str | None
    provider: str | None
    verdict: Literal["allowed", "denied"]
    reason: str
    """The rule that allowed it, or why it was denied."""
    count: int
    """How many denied calls of the same kind this stands for."""
    status: int | None
    usd: float | None
    """None if the call was denied, or its model has no price."""


class Call(CallHeading):
    estimated: bool
    """Whether `usage` and `usd` are the most that could be billed, because the provider has reported neither."""
    usage: TokenCounts


class CallRow(CallHeading, TokenCounts):
    """A call as its table holds it."""

    estimated: int


class UsageGroup(TokenCounts):
    """The totals of a group of calls. Of the first seven fields, it has those that the calls were grouped by."""

    run: str | None = None
    agent: str | None = None
    turn: str | None = None
    model: str | None = None
    provider: str | None = None
    verdict: str | None = None
    day: str | None = None
    calls: int
    denied: int
    estimated: int
    unpriced: int
    usd: float | None


class Cost(Model):
    usd: float
    calls: float
    unpriced: float
    """The calls that `usd` leaves out, because their model has no price."""


class Spend(Cost):
    denied: float
    input: float
    output: float
    cache_read: float
    cache_write: float


class ModelSpend(Spend):
    model: str
    principal: Omitted[str] = None


class ProviderStatus(Provider):
    key: str | None
    """The fingerprint of its key, or None if the key cannot be read."""
