"""The ledger."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from appliance import retention, workers
from appliance.api.common import Actor, Lines, Live, Seq, note_read, reading
from appliance.api.jobs import Json, pieces
from appliance.errors import BadInput, NotFound
from appliance.grading import receipts
from appliance.ledger import bodies as stored
from appliance.ledger import revisions
from appliance.ledger.attestation import Attestation
from appliance.ledger.reader import GROUPS
from appliance.ledger.writer import Fact
from appliance.policy.units import Duration
from appliance.supervisor import Supervisor

router = APIRouter(tags=["audit"])
PAGE = 1000
EVERYTHING = "*"


class CallFilter(BaseModel):
    call: str | None = None
    run: str | None = None
    agent: str | None = None
    turn: str | None = None
    model: str | None = None
    """A pattern."""
    verdict: Literal["allowed", "denied"] | None = None
    since: str | None = None
    until: str | None = None


class Purge(BaseModel):
    older_than: Duration | None = None
    id: str | None = None


class Hold(BaseModel):
    reason: str = Field(max_length=10_000)


@router.get("/events", response_class=Lines)
async def events(
    live: Live,
    run: str | None = None,
    kind: Annotated[str | None, Query(alias="type")] = None,
    after: Seq = 0,
    follow: bool = False,
) -> Lines:
    """Each line exactly as it was signed. With `follow`, new ones are sent as they are committed."""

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


@router.get("/calls")
async def calls(
    live: Live,
    actor: Actor,
    wanted: Annotated[CallFilter, Depends()],
    grep: str | None = None,
    after: Seq = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = PAGE,
) -> list[dict[str, Any]]:
    filters: dict[str, Any] = dict(wanted, after=after)
    if grep is None:
        return await reading(live, lambda ledger: list(islice(ledger.calls(**filters), limit)))
    await note_read(live, actor, wanted.call or wanted.run or EVERYTHING)
    return await workers.run(stored.search, live.home.ledger, grep, filters, limit, limits=workers.BULK)


@router.get("/usage")
async def usage(live: Live, wanted: Annotated[CallFilter, Depends()], by: str = "agent,model") -> list[dict[str, Any]]:
    groups = list(dict.fromkeys(by.split(",")))
    if unknown := set(groups) - GROUPS.keys():
        raise BadInput(f"cannot group by {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    return await reading(live, lambda ledger: ledger.usage(groups, **dict(wanted)))


async def note_bodies_read(live: Supervisor, actor: str, name: str) -> int:
    """Returns the last event whose bodies the record of this read covers."""
    run = await reading(live, lambda ledger: ledger.story(name)[0]["run"])
    last: int = live.ledger.value("SELECT coalesce(max(seq), 0) FROM blob_uses WHERE subject = ?", name)
    if last:
        await note_read(live, actor, name, run)
    return last


@router.get("/bodies/{name}", response_model=dict[str, str])
async def bodies(name: str, live: Live, actor: Actor) -> Json:
    """The request and response of a call, or the logs of anything else, in base64."""
    last = await note_bodies_read(live, actor, name)
    return Json(await pieces(stored.in_base64, live.home.ledger, name, last))


@router.post("/reads")
async def declare_read(live: Live, actor: Actor, name: Annotated[str, Query(max_length=200)]) -> None:
    """For the supervisor's own account, whose commands take bodies from the ledger's file."""
    await note_read(live, actor, name, live.ledger.value("SELECT run FROM events WHERE subject = ? LIMIT 1", name))


async def record_earlier_reads(live: Supervisor) -> None:
    with suppress(FileNotFoundError):
        lines = live.home.reads.read_text(errors="replace").splitlines()
        reads = [words for line in lines if len(words := line.split(" ", 2)) == 3]
        await live.ledger.append(
            *(Fact("bodies.read", actor, {"id": f"{name}/bodies", "at": time}) for time, actor, name in reads)
        )
        live.home.reads.unlink()


@router.get("/export", response_class=Lines)
async def export_ledger(live: Live, actor: Actor, bodies: bool = False) -> Lines:
    """Each line has the name of a `file` and its next `piece` in base64. The checkpoint comes last."""
    if bodies:
        await note_read(live, actor, EVERYTHING)
    return Lines(await pieces(stored.export_lines, live.home.ledger, bodies))


@router.get("/things/{name}")
async def story(name: str, live: Live) -> list[dict[str, Any]]:
    """Every event about the thing with this id."""
    return await reading(live, lambda ledger: ledger.story(name))


@router.get("/checkpoint")
async def checkpoint(live: Live) -> dict[str, str]:
    return {"checkpoint": live.ledger.checkpoint(), "key": live.ledger.public_key()}


@router.post("/key")
async def rotate_key(live: Live, actor: Actor) -> dict[str, str]:
    live.ledger.rotate_key(actor)
    await live.ledger.append()  # wakes those who follow the ledger
    return {"key": live.ledger.public_key()}


@router.post("/receipts/{name}")
async def attest(name: str, live: Live, actor: Actor) -> dict[str, str]:
    """The receipt's files, by name."""
    await live.ledger.append()  # so that the checkpoint covers all that the receipt is made from
    first = live.ledger.story(name)[0]
    if first["type"] == revisions.ACTIVATED:
        receipt = revisions.attestation(first["data"])
    else:
        receipt = Attestation(receipts.PREDICATE, receipts.subject(live.ledger, name))
    await live.ledger.append(Fact("receipt.issued", actor, {"id": first["data"]["id"]}, first["run"]))
    return receipt.bundle(live.ledger.key)


@router.post("/purge")
async def purge(asked: Purge, live: Live, actor: Actor) -> dict[str, int]:
    if (asked.older_than is None) == (asked.id is None):
        raise BadInput("give either an id or an age")
    subject = asked.id and live.ledger.story(asked.id)[0]["data"]["id"]
    return {"purged": await retention.purge(live.ledger, actor, older_than=asked.older_than, subject=subject)}


@router.put("/hold")
async def place_hold(hold: Hold, live: Live, actor: Actor) -> dict[str, bool]:
    await live.ledger.append(Fact("hold.placed", actor, {"reason": hold.reason}))
    return {"hold": True}


@router.delete("/hold")
async def lift_hold(live: Live, actor: Actor) -> dict[str, bool]:
    if live.ledger.setting("hold") is None:
        raise NotFound("there is no hold")
    await live.ledger.append(Fact("hold.lifted", actor, {}))
    return {"hold": False}
