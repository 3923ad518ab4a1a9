"""Whose job runs next.

A payer is a principal or an account. The part of its name before the first slash is its piece of work, and the
shares are equal between pieces of work, however many agents each has.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MEMORY_SECONDS = 30
"""Past use fades by a factor of e in this time."""
QUIET_SECONDS = 3
"""A payer whose faded use is below this is quiet. That is a tenth of one worker's time."""


def work_of(payer: str) -> str:
    """Return the payer's piece of work. It ends in a slash, so it is never also a payer's name."""
    return payer.partition("/")[0] + "/"


class Shares:
    """Slots for jobs. Anyone may take the `common` ones. The `spare` ones keep quiet payers from waiting."""

    def __init__(self, common: int, spare: int) -> None:
        self._common = common
        self._spare = spare
        self._running = Counter[str]()
        self._used: dict[str, tuple[float, float]] = {}
        self._waiting: dict[asyncio.Future[None], str] = {}
        self.busy = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @asynccontextmanager
    async def slot(self, payer: str) -> AsyncIterator[None]:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[granted] = payer
        self._grant()
        began = None
        try:
            await granted
            began = time.monotonic()
            yield
        finally:
            if self._waiting.pop(granted, None) is None:
                self._release(payer, time.monotonic() - began if began else 0)
                self._grant()

    def _grant(self) -> None:
        while self.busy < self._common + self._spare:
            ready = [each for each, payer in self._waiting.items() if not each.done() and self._may_start(payer)]
            if not ready:
                return
            first = min(ready, key=lambda each: self._rank(self._waiting[each]))
            payer = self._waiting.pop(first)
            self._running.update((payer, work_of(payer)))
            self.busy += 1
            first.set_result(None)

    def _may_start(self, payer: str) -> bool:
        held = self._running[work_of(payer)]
        if not self._running[payer] and self._use(payer) < QUIET_SECONDS:
            return held < (self._common + self._spare) // 2
        return self.busy < self._common and held < self._common // 2

    def _rank(self, payer: str) -> tuple[float, ...]:
        work = work_of(payer)
        return self._running[work], self._use(work), self._running[payer], self._use(payer)

    def _use(self, name: str) -> float:
        seconds, when = self._used.get(name, (0, 0))
        return seconds * math.exp((when - time.monotonic()) / MEMORY_SECONDS)

    def _release(self, payer: str, seconds: float) -> None:
        now = time.monotonic()
        self.busy -= 1
        self._running -= Counter((payer, work_of(payer)))
        for name in (payer, work_of(payer)):
            total = self._use(name) + seconds
            self._used.pop(name, None)  # so that the oldest entry comes first
            self._used[name] = total, now
        while self._used[oldest := next(iter(self._used))][1] < now - 10 * MEMORY_SECONDS:
            del self._used[oldest]
