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

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        self._spares: dict[tuple[str, Spec], asyncio.Task[Sandbox]] = {}
        self._removals: set[asyncio.Task[None]] = set()

    async def take(self, spec: Spec, owner: str | None = None) -> Sandbox:
        """With an `owner`, another like it is kept ready until that owner's spares are drained."""
        if owner is None or spec.volume:
            return await self._sandboxes.prepare(spec)
        spare = self._spares.pop((owner, spec), None)
        try:
            if spare:
                with suppress(SandboxError):
                    if (sandbox := await asyncio.shield(spare)).alive:
                        spare = None
                        return sandbox
            return await self._sandboxes.prepare(spec)
        finally:
            if spare:
                self._remove(self._discard_spare(spare))
            if (owner, spec) not in self._spares:
                self._spares[owner, spec] = asyncio.create_task(self._sandboxes.prepare(spec))

    def discard(self, sandbox: Sandbox) -> None:
        sandbox.kill("stopped")
        self._remove(self._sandboxes.discard(sandbox))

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

    async def _discard_spare(self, spare: asyncio.Task[Sandbox]) -> None:
        await asyncio.wait([spare])
        if not spare.exception():
            await self._sandboxes.discard(spare.result())

    def _remove(self, removal: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            try:
                await removal
            except SandboxError as error:
                log.warning("a dead container is left until the next start: %s", error)

        task = asyncio.create_task(attempt())
        self._removals.add(task)
        task.add_done_callback(self._removals.discard)
