"""How late the event loop is. Every door, the API and the emergency stop wait for as long as it does."""

import asyncio
import logging
import time
from collections import deque

TICK_SECONDS = 0.1
WINDOW_SECONDS = 60
STALL_SECONDS = 1
log = logging.getLogger(__name__)


class Lag:
    def __init__(self) -> None:
        self.total = 0.0
        self._recent: deque[tuple[float, float]] = deque()

    @property
    def worst(self) -> float:
        """Return the longest delay in the last minute, so that a stall between two scrapes is still seen."""
        return max((late for _, late in self._recent), default=0.0)

    async def measure(self) -> None:
        while True:
            due = time.monotonic() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            now = time.monotonic()
            late = max(0.0, now - due)
            self.total += late
            self._recent.append((now, late))
            while self._recent[0][0] < now - WINDOW_SECONDS:
                self._recent.popleft()
            if late >= STALL_SECONDS:
                log.warning("the event loop stalled for %.1f s", late)
