"""Starts, stops and resumes work of every kind, and records how it ends."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from appliance import workers
from appliance.errors import Failure
from appliance.kinds import Kind
from appliance.launch.controls import Controls
from appliance.launch.launcher import Launcher
from appliance.ledger.reader import Row
from appliance.ledger.writer import Fact, Ledger
from appliance.turns.mail import Mail, Mailboxes
from appliance.work import queries
from appliance.work.driver import Driver, Ending, Work
from sandbox.errors import SandboxError

STOPPED = Ending("stopped")
log = logging.getLogger(__name__)


@dataclass
class Running:
    driving: asyncio.Task[Ending]
    recording: asyncio.Task[None]
    """The task that records the end of `driving` in the ledger."""
    cut_short: tuple[Ending, str] | None = None
    """How an operator ended it, and who that was."""


class Manager:
    def __init__(self, ledger: Ledger, controls: Controls, launcher: Launcher, mailboxes: Mailboxes) -> None:
        self._ledger = ledger
        self._controls = controls
        self._launcher = launcher
        self._mailboxes = mailboxes
        self._running: dict[str, Running] = {}
        self.drivers: dict[str, Driver] = {}
        """The drivers, by the name of their kind."""

    def register(self, drivers: Iterable[Driver]) -> None:
        self.drivers |= {driver.kind.name: driver for driver in drivers}

    def find(self, name: str) -> Work:
        """Return the work with this id, even if it has been removed. Raises: NotFound."""
        return self._work(queries.named(self._ledger, name))

    def get(self, name: str, kind: Kind | None = None) -> Work:
        """Return the work with this id. Raises: NotFound, also if it has been removed."""
        row = queries.named(self._ledger, name, kind)
        if row["removed"]:
            raise queries.missing(name, kind)
        return self._work(row)

    def with_files(self, name: str, kind: Kind | None = None) -> Work:
        """Return the work with this id. Raises: NotFound, also if it has been removed or purged."""
        row = queries.named(self._ledger, name, kind)
        queries.check_has_files(row)
        return self._work(row)

    def listing(self, kind: Kind | None = None, state: str | None = None) -> list[Work]:
        rows = queries.listing(self._ledger, kind=kind.name if kind else None, state=state)
        return [self._work(row) for row in rows if row["kind"] in self.drivers]

    def _work(self, row: Row) -> Work:
        name = row["id"]
        if row["ended"]:
            return Work(**row)
        if self._controls.touches(name):
            return Work(**row, waiting="halted")
        return Work(**row, waiting="queued" if self._launcher.queue.has_waiting(name) else None)

    def principals(self) -> list[str]:
        """Return all work, and the parts of running work, by the names that a halt takes."""
        names = [work.id for work in self.listing()]
        for work in self.listing(state="running"):
            names += self.drivers[work.kind].principals(work)
        return names

    def is_running(self, name: str) -> bool:
        """Return whether its driver is still at work, and so will see mail that is posted now."""
        return name in self._running and not self._running[name].driving.done()

    def check_ended(self, name: str) -> None:
        row = queries.find(self._ledger, name)
        if name in self._running or (row and not row["ended"]):
            raise Failure(f"{name} is running; stop it first")

    async def begin(self, fact: Fact, mail: Sequence[Mail] = (), along_with: Sequence[Fact] = ()) -> None:
        """Record the event that starts or resumes a piece of work, and then drive it, even if the asker has gone."""
        assert fact.run
        name = fact.run
        self.check_ended(name)
        if row := queries.find(self._ledger, name):
            queries.check_has_files(row)
        recorded = self._mailboxes.post(mail, fact.actor, name, [fact, *along_with])

        def drive_if_recorded(done: asyncio.Future[None]) -> None:
            if not done.exception():
                self._drive(name)

        recorded.add_done_callback(drive_if_recorded)
        await asyncio.shield(recorded)

    def resume_interrupted(self) -> None:
        for work in self.listing(state="running"):
            self._drive(work.id)

    async def stop(self, name: str, actor: str, ending: Ending = STOPPED) -> None:
        await self._ledger.settled()  # it may only just have begun
        if not (running := self._running.get(name)):
            work = self.get(name)
            if work.ended:
                raise Failure(f"{name} has already ended ({work.code or work.state})")
            await self._record(name, ending, actor)  # its own ending could not be recorded
            return
        if not running.cut_short:
            running.cut_short = ending, actor
            running.driving.cancel()
        await asyncio.shield(running.recording)

    async def until_ended(self, name: str) -> None:
        if running := self._running.get(name):
            await asyncio.wait([running.recording])

    async def close(self) -> None:
        """Leave running work to be resumed by the next supervisor."""
        running = list(self._running.values())
        for each in running:
            if not each.cut_short:
                each.driving.cancel()
        await asyncio.gather(*(each.recording for each in running), return_exceptions=True)

    def _driver_of(self, name: str) -> Driver:
        return self.drivers[queries.named(self._ledger, name)["kind"]]

    def _drive(self, name: str) -> None:
        driver = self._driver_of(name)

        async def drive() -> Ending:
            workers.charge_to(name)
            return await self._controls.retry_while_disk_full(lambda: driver.drive(name))

        self._running[name] = Running(asyncio.create_task(drive()), asyncio.create_task(self._record_when_ended(name)))

    async def _record_when_ended(self, name: str) -> None:
        running = self._running[name]
        actor = "appliance"
        try:
            ending = await running.driving
        except asyncio.CancelledError:
            if not running.cut_short:
                return
            ending, actor = running.cut_short
        except (Failure, SandboxError) as error:
            ending = Ending("failed", detail=str(error))
        except Exception as error:
            log.exception("%s failed", name)
            ending = Ending("failed", detail=f"the appliance failed with {error!r}; see its log")
        finally:
            self._launcher.pool.drain(lambda owner: owner == name)
            await self._launcher.pool.settle()
            del self._running[name]
        await self._record(name, ending, actor)

    async def _record(self, name: str, ending: Ending, actor: str) -> None:
        await self._ledger.append(Fact(self._driver_of(name).ended(name, ending), actor, name, ending.blobs))
