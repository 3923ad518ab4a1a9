"""Takes the engine's time off the caller's path: sandboxes are prepared ahead and removed behind.

Each is still used once. A spare has run nothing but our init, and has no inputs and no door.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from sandbox.errors import SandboxError
from sandbox.live import Sandbox
from sandbox.sandboxes import Sandboxes
from sandbox.spec import Spec

REFILL_SECONDS = 0.3
log = logging.getLogger(__name__)


class Spare:
    """Its making waits a moment, so as not to take the processor from a short job that has just begun."""

    def __init__(self, sandboxes: Sandboxes, spec: Spec) -> None:
        self.hurry, self.unwanted = asyncio.Event(), False
        self.made = asyncio.create_task(self._make(sandboxes, spec))

    async def _make(self, sandboxes: Sandboxes, spec: Spec) -> Sandbox | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.hurry.wait(), REFILL_SECONDS)
        with suppress(SandboxError):  # whoever needs one will meet the same error, and report it
            return None if self.unwanted else await sandboxes.prepare(spec)
        return None


class Pool:
    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._spares: dict[tuple[str, Spec], Spare] = {}
        self._removals: set[asyncio.Task[None]] = set()

    async def take(self, spec: Spec, owner: str | None = None) -> Sandbox:
        """With an `owner`, another like it is kept ready until that owner's spares are drained."""
        if owner is None or spec.volume:
            return await self._sandboxes.prepare(spec)
        spare = self._spares.pop((owner, spec), None)
        self._spares[owner, spec] = Spare(self._sandboxes, spec)
        try:
            if spare:
                spare.hurry.set()
                if (sandbox := await asyncio.shield(spare.made)) and sandbox.alive:
                    spare = None
                    return sandbox
            return await self._sandboxes.prepare(spec)
        finally:
            if spare:
                self._remove(self._discard_spare(spare))

    def discard(self, sandbox: Sandbox) -> None:
        sandbox.kill("stopped")
        self._remove(self._sandboxes.discard(sandbox))
        for (_, spec), spare in self._spares.items():
            if spec == sandbox.spec:
                spare.hurry.set()

    def drain(self, is_done: Callable[[str], bool]) -> None:
        for key in [key for key in self._spares if is_done(key[0])]:
            self._remove(self._discard_spare(self._spares.pop(key)))

    async def close(self) -> None:
        self.drain(lambda _: True)
        await self.settle()

    async def settle(self) -> None:
        """Wait until everything discarded so far is gone."""
        if self._removals:
            await asyncio.wait(self._removals)

    async def _discard_spare(self, spare: Spare) -> None:
        spare.unwanted = True
        spare.hurry.set()
        if sandbox := await spare.made:
            await self._sandboxes.discard(sandbox)

    def _remove(self, removal: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            try:
                await removal
            except SandboxError as error:
                log.warning("a dead container is left until the next start: %s", error)

        task = asyncio.create_task(attempt())
        self._removals.add(task)
        task.add_done_callback(self._removals.discard)
