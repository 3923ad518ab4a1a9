"""The ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from pydantic import ConfigDict, Field, RootModel

from appliance import workers
from appliance.api.common import Actor, Live, Seq, encoded_rows, note_read, reading
from appliance.api.events import BodiesRead, ReceiptIssued
from appliance.api.jobs import pieces
from appliance.api.responses import Files, Json, Lines, Nothing
from appliance.documents import Model
from appliance.errors import BadInput, NotFound
from appliance.gateway import calls
from appliance.gateway.reports import Call, UsageGroup
from appliance.grading import receipts
from appliance.ledger import bodies as stored
from appliance.ledger import queries as ledger_queries
from appliance.ledger import revisions
from appliance.ledger.attestation import Attestation
from appliance.ledger.events import HoldLifted, HoldPlaced
from appliance.ledger.reports import ExportLine, RecordedEvent
from appliance.ledger.writer import Fact
from appliance.policy.units import Duration
from appliance.runs.queries import story as story_of
from appliance.supervisor import Supervisor
from appliance.work import queries, retention
from appliance.work.queries import missing
from appliance.work.removal import Purged

router = APIRouter(tags=["audit"])
PAGE = 1000
EVERYTHING = "*"


class CallFilter(Model):
    model_config = ConfigDict(defer_build=False)  # FastAPI reads the query's parameters from the built signature

    call: str | None = None
    run: str | None = None
    agent: str | None = None
    turn: str | None = None
    model: str | None = None
    """A pattern."""
    verdict: Literal["allowed", "denied"] | None = None
    since: str | None = None
    until: str | None = None


class Purge(Model):
    older_than: Duration | None = None
    id: str | None = None


class Hold(Model):
    reason: str = Field(max_length=10_000)


class HoldState(Model):
    hold: bool


class CallCount(RootModel[int]):
    """A number of calls."""


class PublicKey(Model):
    key: str
    """In PEM."""


class SignedCheckpoint(PublicKey):
    checkpoint: str


def _check_known(live: Supervisor, run: str | None) -> None:
    """Refuse a mistyped id, whose empty answer would read as if nothing had happened."""
    if run and not ledger_queries.has_events(live.ledger, run):
        raise missing(run[:100], None)


@router.get("/events", response_class=Lines, response_model=RecordedEvent)
async def events(
    live: Live,
    run: str | None = None,
    kind: Annotated[str | None, Query(alias="type")] = None,
    after: Seq = 0,
    follow: bool = False,
) -> Lines:
    """Send one event to a line, with its texts. With `follow`, new ones are sent as they are committed."""
    _check_known(live, run)

    async def lines() -> AsyncIterator[bytes]:
        position = after
        while not live.stopping.is_set():
            end = min(live.ledger.committed, position + PAGE)
            if position < end:
                page, position = live.ledger.page(run=run, kind=kind, after=position, until=end)
                yield page
                await asyncio.sleep(0)
            elif follow:
                await live.ledger.grown()
            else:
                return

    return Lines(lines())


@router.get("/calls", response_model=list[Call])
async def list_calls(
    live: Live,
    actor: Actor,
    wanted: Annotated[CallFilter, Depends()],
    grep: str | None = None,
    after: Seq = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = PAGE,
) -> Response:
    """List model calls, oldest first. `grep` is text to find in their bodies."""
    _check_known(live, wanted.run)
    filters: dict[str, Any] = dict(wanted, after=after)
    if grep is None:
        return await encoded_rows(live, lambda ledger: list(islice(calls.find(ledger, **filters), limit)))
    await note_read(live, actor, wanted.call or wanted.run or EVERYTHING)
    found = await workers.run(calls.search, live.home.ledger, grep, filters, limit, limits=workers.BULK)
    return await encoded_rows(live, lambda _: found)


@router.get("/calls/without-bodies", response_model=CallCount)
async def count_without_bodies(live: Live, wanted: Annotated[CallFilter, Depends()]) -> int:
    """Count the calls that `grep` cannot look into, as their bodies were purged or never kept."""
    return await reading(live, lambda ledger: calls.count_without_bodies(ledger, **dict(wanted)))


@router.get("/usage", response_model=list[UsageGroup])
async def usage(live: Live, wanted: Annotated[CallFilter, Depends()], by: str = "agent,model") -> Response:
    _check_known(live, wanted.run)
    groups = calls.groups_in(by)
    return await encoded_rows(live, lambda ledger: calls.usage(ledger, groups, **dict(wanted)))


async def note_bodies_read(live: Supervisor, actor: str, name: str) -> int:
    """Record a read of the bodies of the thing with this id, and return the last event that the record covers."""
    run = await reading(live, lambda ledger: story_of(ledger, name)[0]["run"])
    last = ledger_queries.last_with_blobs(live.ledger, name)
    if last:
        await note_read(live, actor, name, run)
    return last


@router.get("/bodies/{name}", response_model=Files)
async def bodies(name: str, live: Live, actor: Actor) -> Json:
    """Return the request and response of a call, or the logs of anything else, in base64."""
    last = await note_bodies_read(live, actor, name)
    return Json(await pieces(stored.in_base64, live.home.ledger, name, last))


@router.post("/reads", response_model=Nothing)
async def declare_read(live: Live, actor: Actor, name: Annotated[str, Query(max_length=200)]) -> None:
    """Record a read by the supervisor's own account, whose commands take bodies from the ledger's file."""
    await note_read(live, actor, name, ledger_queries.work_of(live.ledger, name))


async def record_earlier_reads(live: Supervisor) -> None:
    with suppress(FileNotFoundError):
        lines = live.home.reads.read_text(errors="replace").splitlines()
        reads = [words for line in lines if len(words := line.split(" ", 2)) == 3]
        await live.ledger.append(
            *(Fact(BodiesRead(id=f"{name}/bodies", at=time), actor) for time, actor, name in reads)
        )
        live.home.reads.unlink()


@router.get("/export", response_class=Lines, response_model=ExportLine)
async def export_ledger(live: Live, actor: Actor, bodies: bool = False) -> Lines:
    """Send the files of an export, in pieces. The checkpoint comes last."""
    if bodies:
        await note_read(live, actor, EVERYTHING)
    return Lines(await pieces(stored.export_lines, live.home.ledger, bodies))


@router.get("/things/{name}", response_model=list[RecordedEvent])
async def story(name: str, live: Live) -> Response:
    """Return every event about the thing with this id."""
    return await encoded_rows(live, lambda ledger: story_of(ledger, name))


@router.get("/checkpoint")
async def checkpoint(live: Live) -> SignedCheckpoint:
    return SignedCheckpoint(checkpoint=live.ledger.checkpoint(), key=live.ledger.public_key())


@router.post("/key")
async def rotate_key(live: Live, actor: Actor) -> PublicKey:
    live.ledger.rotate_key(actor)
    await live.ledger.append()  # wakes those who follow the ledger
    return PublicKey(key=live.ledger.public_key())


@router.post("/receipts/{name}")
async def attest(name: str, live: Live, actor: Actor) -> Files:
    """Issue a receipt for an attempt or a Revision, and return its files."""
    await live.ledger.append()  # so that the checkpoint covers all that the receipt is made from
    first = story_of(live.ledger, name)[0]
    if first["type"] == revisions.ACTIVATED:
        receipt = revisions.attestation(first["data"])
    else:
        receipt = Attestation(receipts.PREDICATE, receipts.subject(live.ledger, first["data"]["id"]))
    await live.ledger.append(Fact(ReceiptIssued(id=first["data"]["id"]), actor, first["run"]))
    return Files(receipt.bundle(live.ledger.key))


@router.post("/purge")
async def purge(asked: Purge, live: Live, actor: Actor) -> Purged:
    """Given the id of a piece of work, this removes its prompts, messages and files too."""
    if (asked.older_than is None) == (asked.id is None):
        raise BadInput("give either an id or an age")
    if asked.id and queries.find(live.ledger, asked.id):
        return await asyncio.shield(live.remover.purge(asked.id, actor))
    subject = asked.id and story_of(live.ledger, asked.id)[0]["data"]["id"]
    return Purged(purged=await retention.purge(live.ledger, actor, older_than=asked.older_than, subject=subject))


@router.put("/hold")
async def place_hold(hold: Hold, live: Live, actor: Actor) -> HoldState:
    await live.ledger.append(Fact(HoldPlaced(reason=hold.reason), actor))
    return HoldState(hold=True)


@router.delete("/hold")
async def lift_hold(live: Live, actor: Actor) -> HoldState:
    if live.ledger.setting("hold") is None:
        raise NotFound("there is no hold")
    await live.ledger.append(Fact(HoldLifted(), actor))
    return HoldState(hold=False)
