"""Removes logs and bodies, on the record. Events stay, so the ledger still verifies."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from appliance.errors import Failure
from appliance.launch.controls import Controls
from appliance.ledger.writer import Fact, Ledger, timestamp

CHECK_SECONDS = 3600
log = logging.getLogger(__name__)


async def purge(ledger: Ledger, actor: str, *, older_than: int | None = None, subject: str | None = None) -> int:
    """Returns how many were removed."""
    if (reason := ledger.setting("hold")) is not None:
        raise Failure(f"nothing can be purged under a hold ({reason}); `appliance audit hold --lift` ends it")
    before = timestamp(datetime.now(UTC) - timedelta(seconds=older_than)) if older_than else None
    count: int = ledger.value("SELECT count(*) FROM blob_uses WHERE time < ? OR subject = ?", before, subject)
    if count:
        await ledger.append(Fact("blobs.purged", actor, {"id": subject, "before": before, "count": count}))
    await _sweep(ledger)
    return count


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
