"""Sends checkpoints to a place that outlives this host, so that cutting the ledger short can be detected."""

import asyncio
import logging
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import aiohttp
from yarl import URL

from appliance.errors import Failure
from appliance.launch.controls import Controls
from appliance.ledger.writer import Ledger, timestamp
from appliance.network import Network
from appliance.upkeep.settings import settings_of

SEND_SECONDS = 30
RETRY_SECONDS = 30
log = logging.getLogger(__name__)


def append_to(path: str, note: str) -> None:
    """Append a checkpoint, only to a file of this log's checkpoints.

    Its folder is not made: that would hide a share that is not mounted.
    """
    origin = note.partition("\n")[0]
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
    with open(descriptor, "r+b", buffering=0) as file:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or os.pread(descriptor, len(origin), 0) not in (b"", origin.encode()):
            raise Failure(f"it holds something other than checkpoints of {origin}; name a new file")
        content = note.encode()
        if file.write(content) != len(content):
            with suppress(OSError):
                file.truncate(found.st_size)
            raise Failure("its disk is full")
        os.fsync(descriptor)


class Publisher:
    def __init__(self, ledger: Ledger, controls: Controls, network: Network) -> None:
        self._ledger = ledger
        self._controls = controls
        self._network = network
        self._thread = ThreadPoolExecutor(1, "publish")  # a share that hangs must not use up the common ones
        self._sent: tuple[str, str] | None = None
        self.problem: str | None = None
        self.size = 0
        self.time = ""
        """When the last checkpoint was published."""

    async def work(self) -> None:
        while True:
            settings = settings_of(self._controls)
            await self.publish()
            if settings is settings_of(self._controls):
                pause = min(settings.checkpoints_every, RETRY_SECONDS) if self.problem else settings.checkpoints_every
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._controls.changed(), pause)

    async def publish(self) -> None:
        place = settings_of(self._controls).checkpoints_to
        note = self._ledger.checkpoint()
        problem = None
        if place and (place, note) != self._sent:
            try:
                async with asyncio.timeout(SEND_SECONDS):
                    if place.startswith("/"):
                        await self._append(place, note)
                    else:
                        await self._post(place, note)
                self._sent = (place, note)
                self.size = int(note.split("\n")[1])
                self.time = timestamp()
            except (Failure, OSError, ValueError, aiohttp.ClientError) as error:
                why = f"no answer in {SEND_SECONDS} s" if isinstance(error, TimeoutError) else error
                problem = f"cannot publish to {place}: {why}"
        if problem and problem != self.problem:
            log.warning(problem)
        self.problem = problem

    async def _append(self, place: str, note: str) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, append_to, place, note)

    async def _post(self, place: str, note: str) -> None:
        url = URL(place)
        headers = {"content-type": "text/plain; charset=utf-8"}
        proxy = self._network.proxy_for(url.host or "")
        tls = self._network.tls if url.scheme == "https" else True
        async with (
            aiohttp.ClientSession(headers=headers) as session,
            session.post(url, data=note.encode(), proxy=proxy, ssl=tls, allow_redirects=False) as answer,
        ):
            if answer.status >= 300:
                raise Failure(f"it answered {answer.status}")
