"""Backups, clean-up, health and metrics."""

import asyncio

from fastapi import APIRouter, Response

from appliance.api.common import Actor, Live, Progress, as_job
from appliance.api.responses import Lines, Nothing, job_line
from appliance.documents import Model
from appliance.ledger.writer import Fact
from appliance.policy.units import Duration
from appliance.upkeep import metrics
from appliance.upkeep.events import BackupTaken
from appliance.upkeep.monitor import Health
from appliance.work.driver import Garbage

router = APIRouter(tags=["upkeep"])
LONGEST_PAUSE_SECONDS = 3600


class Collection(Model):
    older_than: Duration = 30 * 86400
    dry_run: bool = False


@router.get("/health")
async def health(live: Live) -> Health:
    return live.monitor.health()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def read_metrics(live: Live) -> Response:
    """Return the metrics, in Prometheus's text format."""
    return Response(await live.monitor.metrics(), media_type=metrics.CONTENT_TYPE)


@router.post("/gc")
async def collect(asked: Collection, live: Live, actor: Actor) -> list[Garbage]:
    return await live.collector.collect(asked.older_than, actor, dry_run=asked.dry_run, is_busy=lambda: bool(live.jobs))


@router.post("/backups", response_model=Nothing)
async def note_backup(taken: BackupTaken, live: Live, actor: Actor) -> None:
    """`appliance backup` reads the home itself, and reports here that it has."""
    await live.ledger.append(Fact(taken, actor))


@router.post("/backups/pauses/{volume}", response_class=Lines, response_model=job_line(Nothing))
async def pause_volume(volume: str, live: Live) -> Lines:
    """After one line of `progress`, no sandbox writes to the volume until the client hangs up.

    If there is no such volume, the answer ends at once.
    """

    async def work(say: Progress) -> None:
        if not (live.home.volumes / volume).exists():
            return
        async with live.launcher.paused(volume):
            say("paused")
            await asyncio.sleep(LONGEST_PAUSE_SECONDS)

    return as_job(live, work)
