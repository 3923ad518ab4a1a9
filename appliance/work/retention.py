"""Removes bodies, logs and texts from the ledger, on the record. Events stay, so the ledger still verifies."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from appliance.errors import Failure
from appliance.launch.controls import Controls
from appliance.ledger.events import BlobsPurged, BlobsSwept
from appliance.ledger.writer import Fact, Ledger, timestamp

CHECK_SECONDS = 3600
SLICE = 5000
"""One event purges about this many bodies, so that recording it is quick."""
log = logging.getLogger(__name__)


def check_no_hold(ledger: Ledger, verb: str) -> None:
    if (reason := ledger.setting("hold")) is not None:
        raise Failure(f"nothing can be {verb} under a hold ({reason}); `appliance audit hold --lift` ends it")


async def purge(ledger: Ledger, actor: str, *, older_than: int | None = None, subject: str | None = None) -> int:
    """Remove the bodies and logs of one thing, or those past an age. Return how many there were."""
    check_no_hold(ledger, "purged")
    before = timestamp(datetime.now(UTC) - timedelta(seconds=older_than)) if older_than else None
    query = "SELECT count(*) FROM blob_uses WHERE time < ? OR subject = ?"
    total = 0
    while count := ledger.value(query, until := _end_of_slice(ledger, before), subject):
        check_no_hold(ledger, "purged")
        await ledger.append(Fact(BlobsPurged(id=subject, before=until, count=count), actor))
        total += count
    await sweep(ledger)
    return total


def _end_of_slice(ledger: Ledger, before: str | None) -> str | None:
    nth = ledger.value("SELECT time FROM blob_uses WHERE time < ? ORDER BY time LIMIT 1 OFFSET ?", before, SLICE)
    return ledger.value("SELECT min(time) FROM blob_uses WHERE time > ? AND time < ?", nth, before) or before


async def purge_work(ledger: Ledger, work: str, actor: str) -> int:
    """Record that all the bodies and logs of a piece of work are purged, and return how many. `sweep` deletes them."""
    next_slice = "SELECT max(seq) FROM (SELECT seq FROM blob_uses WHERE seq > ? ORDER BY seq LIMIT ?)"
    query = "SELECT count(*) FROM blob_uses WHERE seq > ? AND seq <= ? AND work = ?"
    after = 0
    total = 0
    while until := ledger.value(next_slice, after, SLICE):
        if count := ledger.value(query, after, until, work):
            await ledger.append(Fact(BlobsPurged(work=work, after=after, until=until, count=count), actor, work))
        await asyncio.sleep(0)
        total += count
        after = until
    return total


async def sweep(ledger: Ledger) -> None:
    """Delete what has been purged. If the supervisor ends first, the next one does it."""
    if purged := ledger.setting("unswept"):
        await ledger.sweep()
        await ledger.append(Fact(BlobsSwept(until=int(purged)), "appliance"))


async def enforce(ledger: Ledger, controls: Controls) -> None:
    await sweep(ledger)
    while True:
        if controls.host and controls.host.retention and ledger.setting("hold") is None:
            try:
                await purge(ledger, "appliance", older_than=controls.host.retention)
            except Failure as error:
                log.warning("retention was not applied: %s", error)
        waiting = asyncio.create_task(controls.changed())
        try:
            await asyncio.wait([waiting], timeout=CHECK_SECONDS)
        finally:
            waiting.cancel()
