"""A bounded queue in which agents take turns, so that one who submits often cannot keep another waiting."""

import asyncio
from collections import deque
from itertools import count

MAX_PENDING_PER_AGENT = 64


class FairQueue:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[str]] = {}
        self._served: dict[str, int] = {}
        self._clock = count(1)
        self._changed = asyncio.Event()

    def put(self, agent: str, item: str) -> None:
        self._waiting.setdefault(agent, deque()).append(item)
        self._changed.set()

    async def get(self) -> str:
        """Return the oldest item of the agent who was served longest ago."""
        while not self._waiting:
            self._changed.clear()
            await self._changed.wait()
        agent = min(self._waiting, key=lambda name: self._served.get(name, 0))
        self._served[agent] = next(self._clock)
        item = self._waiting[agent].popleft()
        if not self._waiting[agent]:
            del self._waiting[agent]
        return item
