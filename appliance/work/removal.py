"""Removes and purges work of every kind."""

from appliance import kinds
from appliance.documents import Model
from appliance.errors import Failure
from appliance.gateway.gateway import Gateway
from appliance.home import Home
from appliance.launch.controls import Controls
from appliance.ledger.events import TextsPurged
from appliance.ledger.reader import Row
from appliance.ledger.writer import Fact, Ledger
from appliance.work import queries, retention
from appliance.work.driver import Work
from appliance.work.events import WorkPurged, WorkRemoved
from appliance.work.manager import Manager
from appliance.workers import scratch
from sandbox.volumes import Volumes


class Purged(Model):
    purged: int
    """Bodies and logs."""
    work: str | None = None
    """The piece of work whose texts and files went too."""
    kept: list[str] = []
    """What could not be removed."""


class Remover:
    def __init__(
        self, home: Home, ledger: Ledger, controls: Controls, manager: Manager, gateway: Gateway, volumes: Volumes
    ) -> None:
        self._home = home
        self._ledger = ledger
        self._controls = controls
        self._manager = manager
        self._gateway = gateway
        self._volumes = volumes

    async def remove(self, work: Work, actor: str) -> None:
        """Delete its files. What the ledger holds of it stays."""
        self._check(work.id, "removed")
        await self._ledger.append(Fact(WorkRemoved(id=work.id), actor, work.id))
        await self._delete_files(work.id)

    async def purge(self, name: str, actor: str) -> Purged:
        """Delete its files, and its bodies, logs and texts in the ledger. It is safe to repeat."""
        self._check(name, "purged")
        await self._gateway.cut_off_orphans(name)
        self._check(name, "purged")
        await self._ledger.append(Fact(WorkPurged(id=name), actor, name), Fact(TextsPurged(work=name), actor, name))
        purged = await self._finish_purge(name, actor)
        await retention.sweep(self._ledger)
        return purged

    async def finish_interrupted(self) -> None:
        """Delete what a crash left of work that was removed or purged."""
        for row in list(self._ledger.rows("SELECT * FROM work WHERE removed OR purged")):
            if row["kind"] in self._manager.drivers and self._home.folder_of(_kind_of(row), row["id"]).exists():
                if row["purged"]:
                    await self._finish_purge(row["id"], "appliance")
                else:
                    await self._delete_files(row["id"])
        await retention.sweep(self._ledger)

    async def _finish_purge(self, name: str, actor: str) -> Purged:
        count = await retention.purge_work(self._ledger, name, actor)
        kept = await self._delete_files(name)
        if queries.named(self._ledger, name)["seq"] < int(self._ledger.setting("texts-since") or 0):
            kept.append("the prompts and messages that an earlier version signed as part of their events")
        return Purged(purged=count, work=name, kept=kept)

    def _check(self, name: str, verb: str) -> None:
        self._manager.check_ended(name)
        retention.check_no_hold(self._ledger, verb)
        if self._controls.touches(name):
            raise Failure(f"{name} is under a halt, so its files are kept as evidence until `appliance release`")

    async def _delete_files(self, name: str) -> list[str]:
        """Return the paths that are still there. The work's own folder goes last, so it marks an unfinished removal."""
        row = queries.named(self._ledger, name)
        await self._manager.drivers[row["kind"]].discard(Work(**row))
        paths = list(self._home.volumes.glob(f"{name}.*"))
        for volume in paths:
            await self._volumes.remove(volume.name)
        for folder in (self._home.scratch / name, self._home.folder_of(_kind_of(row), name)):
            await scratch.remove(folder)
            paths.append(folder)
        return [str(path) for path in paths if path.exists()]


def _kind_of(row: Row) -> kinds.Kind:
    return kinds.by_name()[row["kind"]]
