"""The ledger."""

import asyncio
from collections.abc import AsyncIterator
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from appliance import retention
from appliance.api.common import Actor, Lines, Live
from appliance.errors import BadInput, NotFound
from appliance.grading import receipts
from appliance.ledger.writer import Fact
from appliance.policy.units import Duration

router = APIRouter(tags=["audit"])
PAGE = 1000


class Purge(BaseModel):
    older_than: Duration | None = None
    id: str | None = None


class Hold(BaseModel):
    reason: str


@router.get("/events", response_class=Lines)
async def events(
    live: Live,
    run: str | None = None,
    kind: Annotated[str | None, Query(alias="type")] = None,
    after: int = 0,
    follow: bool = False,
) -> Lines:
    """Each line exactly as it was signed. With `follow`, new ones are sent as they are committed."""

    async def lines() -> AsyncIterator[bytes]:
        position = after
        while not live.stopping.is_set():
            end = min(live.ledger.committed, position + PAGE)
            if position < end:
                yield b"".join(
                    line + b"\n" for line in live.ledger.lines(run=run, kind=kind, after=position, until=end)
                )
                position = end
                await asyncio.sleep(0)
            elif follow:
                await live.ledger.grown()
            else:
                return

    return Lines(lines())


@router.get("/calls")
async def calls(
    live: Live, run: str | None = None, after: int = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = PAGE
) -> list[dict[str, Any]]:
    return list(islice(live.ledger.calls(run=run, after=after), limit))


@router.get("/things/{name}")
async def story(name: str, live: Live) -> list[dict[str, Any]]:
    """Every event about the thing with this id."""
    return live.ledger.story(name)


@router.get("/checkpoint")
async def checkpoint(live: Live) -> dict[str, str]:
    return {"checkpoint": live.ledger.checkpoint()}


@router.post("/key")
async def rotate_key(live: Live, actor: Actor) -> dict[str, str]:
    live.ledger.rotate_key(actor)
    await live.ledger.append()  # wakes those who follow the ledger
    return {"key": live.ledger.public_key()}


@router.post("/receipts/{name}")
async def attest(name: str, live: Live, actor: Actor) -> dict[str, str]:
    """The receipt's files, by name."""
    await live.ledger.append()  # so that the checkpoint covers all that the receipt is made from
    facts = receipts.subject(live.ledger, name)
    await live.ledger.append(Fact("receipt.issued", actor, {"id": facts["attempt"]}, facts["run"]))
    return receipts.bundle(facts, live.ledger.key)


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
