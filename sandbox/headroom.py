"""Keeps the memory promised to sandboxes within what the host has."""

import asyncio
import ctypes
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import psutil

from sandbox.errors import LaunchRefused

HOST_SHARE = 512 << 20
# glibc keeps what a burst of work has freed, until it is told to give that back.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", int)


class Headroom:
    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = psutil.virtual_memory().total - HOST_SHARE if capacity is None else capacity
        self.reserved = 0
        self.waiting = 0
        self._freed = asyncio.Event()

    def fits(self, memory: int) -> bool:
        return self.reserved + memory <= self.capacity and psutil.virtual_memory().available > HOST_SHARE

    @asynccontextmanager
    async def reserve(
        self, memory: int, *, leaving: int = 0, on_wait: Callable[[], None] | None = None
    ) -> AsyncIterator[None]:
        """Wait until `memory` is unpromised, and hold it.

        `leaving` more must be free too: a sandbox that will wait on others must leave them room.
        """
        if memory + leaving > self.capacity:
            raise LaunchRefused(
                f"this work needs {(memory + leaving) >> 20} MiB at once and the host can promise "
                f"{self.capacity >> 20} MiB; lower limits.memory in the policy"
            )
        if on_wait and not self.fits(memory + leaving):
            on_wait()
        self.waiting += 1
        try:
            while not self.fits(memory + leaving):
                self._freed.clear()
                with suppress(TimeoutError):  # other programs on the host give no notice when they free memory
                    await asyncio.wait_for(self._freed.wait(), 2)
        finally:
            self.waiting -= 1
        self.reserved += memory
        try:
            yield
        finally:
            self.reserved -= memory
            self._freed.set()
            if not self.reserved:
                _trim_heap(0)
