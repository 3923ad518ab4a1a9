"""What the audit views show."""

from appliance.dashboard import landmarks
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.gateway import calls, spend
from appliance.gateway.reports import CallRow, ModelSpend, Spend
from appliance.ledger import queries
from appliance.ledger.reader import Reader
from appliance.ledger.reports import RecordedEvent

MAX_GROUPS = 200
MAX_READS = 20
ROUTINE = ("bodies", "call", "egress", "package", "sandbox")
"""The families of events that do not mark progress."""


class Totals(Spend):
    refusals: float


class AuditOverview(Model):
    totals: Totals
    refusals: list[RecordedEvent]
    by_agent: list[ModelSpend]
    by_model: list[ModelSpend]


class BodyRead(Model):
    actor: str
    time: str


class CallView(CallRow):
    sandbox: str | None
    problem: str | None
    ended: str | None
    had_bodies: bool
    reads: list[BodyRead]
    """The latest reads of its bodies."""


class LedgerStatus(Model):
    origin: str
    events: int
    created: str
    latest: str
    bytes: int
    checkpoint: str
    key: str
    hold: str | None
    """The reason for the hold on purges, if there is one."""


def latest(ledger: Reader, run: str) -> int | None:
    """Return the last event that marks progress. A view of bodies is read again only when this changes."""
    return queries.last_except(ledger, run, ROUTINE)


def totals(ledger: Reader, run: str | None) -> Totals:
    return Totals(**dict(spend.total(ledger, run)), refusals=landmarks.count_refusals(ledger, run))


def overview(ledger: Reader, run: str | None, limit: int) -> AuditOverview:
    return AuditOverview(
        totals=totals(ledger, run),
        refusals=[RecordedEvent(**event) for event in landmarks.newest(ledger, "refusal", limit, run)],
        by_agent=spend.by_model(ledger, run, MAX_GROUPS, per_principal=True),
        by_model=spend.by_model(ledger, run, MAX_GROUPS),
    )


def call(ledger: Reader, name: str) -> CallView:
    """Return a call without its bodies, but with who has read them."""
    if not (rows := calls.newest(ledger, 1, call=name)):
        raise NotFound(f"there is no call {name}")
    story = ledger.story(name)
    reads = queries.newest_about(ledger, f"{name}/bodies", MAX_READS)
    return CallView(
        **rows[0],
        sandbox=story[0]["data"].get("sandbox"),
        problem=story[-1]["data"].get("problem"),
        ended=story[-1]["time"] if story[-1]["type"] == "call.ended" else None,
        had_bodies=any(event["blobs"] for event in story),
        reads=[BodyRead(actor=each["actor"], time=each["time"]) for each in reads],
    )


def status(ledger: Reader) -> LedgerStatus:
    checkpoint = ledger.checkpoint()
    origin, size, *_ = checkpoint.split("\n")
    return LedgerStatus(
        origin=origin,
        events=int(size),
        created=ledger.event(1)["time"],
        latest=ledger.event(int(size))["time"],
        bytes=queries.size_in_bytes(ledger),
        checkpoint=checkpoint,
        key=ledger.public_key(),
        hold=ledger.setting("hold"),
    )
