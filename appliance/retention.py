"""Removes logs and bodies, on the record. Events stay, so the ledger still verifies."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from appliance.errors import Failure
from appliance.launch.controls import Controls
from appliance.ledger.writer import Fact, Ledger, timestamp

CHECK_SECONDS = 3600
SLICE = 5000
COUNT = "SELECT count(*) FROM blob_uses WHERE time < ? OR subject = ?"
log = logging.getLogger(__name__)


async def purge(ledger: Ledger, actor: str, *, older_than: int | None = None, subject: str | None = None) -> int:
    """Returns how many were removed."""
    _check_no_hold(ledger)
    before = timestamp(datetime.now(UTC) - timedelta(seconds=older_than)) if older_than else None
    total = 0
    while count := ledger.value(COUNT, until := _end_of_slice(ledger, before), subject):
        _check_no_hold(ledger)
        await ledger.append(Fact("blobs.purged", actor, {"id": subject, "before": until, "count": count}))
        total += count
    await _sweep(ledger)
    return total


def _check_no_hold(ledger: Ledger) -> None:
    if (reason := ledger.setting("hold")) is not None:
        raise Failure(f"nothing can be purged under a hold ({reason}); `appliance audit hold --lift` ends it")


def _end_of_slice(ledger: Ledger, before: str | None) -> str | None:
    """One event purges about SLICE bodies, so that recording it is quick."""
    nth = ledger.value("SELECT time FROM blob_uses WHERE time < ? ORDER BY time LIMIT 1 OFFSET ?", before, SLICE)
    return ledger.value("SELECT min(time) FROM blob_uses WHERE time > ? AND time < ?", nth, before) or before


async def _sweep(ledger: Ledger) -> None:
    """Delete what has been purged. If the supervisor ends first, the next one does it."""
    if purged := ledger.setting("unswept"):
        await ledger.sweep()
        await ledger.append(Fact("blobs.swept", "appliance", {"until": int(purged)}))


async def enforce(ledger: Ledger, controls: Controls) -> None:
    await _sweep(ledger)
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
