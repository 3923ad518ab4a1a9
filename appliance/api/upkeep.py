"""Backups, clean-up, health and metrics."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from appliance.api.common import Actor, Live
from appliance.ledger.writer import Fact
from appliance.policy.units import Duration
from appliance.upkeep import metrics
from appliance.upkeep.collect import Garbage
from appliance.upkeep.monitor import Health

router = APIRouter(tags=["upkeep"])


class Collection(BaseModel):
    older_than: Duration = 30 * 86400
    dry_run: bool = False


class BackupTaken(BaseModel):
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    events: int = Field(ge=1, le=1 << 53)
    keys: bool


@router.get("/health")
async def health(live: Live) -> Health:
    return live.monitor.health()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def read_metrics(live: Live) -> Response:
    """In Prometheus's text format."""
    return Response(await live.monitor.metrics(), media_type=metrics.CONTENT_TYPE)


@router.post("/gc")
async def collect(asked: Collection, live: Live, actor: Actor) -> list[Garbage]:
    return await live.collector.collect(asked.older_than, actor, dry_run=asked.dry_run, is_busy=lambda: bool(live.jobs))


@router.post("/backups")
async def note_backup(taken: BackupTaken, live: Live, actor: Actor) -> None:
    """`appliance backup` reads the home itself, and reports here that it has."""
    await live.ledger.append(Fact("backup.taken", actor, taken.model_dump()))
