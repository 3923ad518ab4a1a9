"""Where containers come from. Everything above this package sees these interfaces alone."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from sandbox.attest import Observation
from sandbox.spec import Spec, Usage


class Container(Protocol):
    """A created container whose init is connected and waiting."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @property
    def pid(self) -> int | None:
        """Return the host pid of the container's first process, or None if it runs elsewhere."""

    async def observe(self, report: Mapping[str, Any]) -> Observation:
        """Look at the live container, using init's `report` only for what cannot be seen from outside."""

    async def supply(self, inputs: Mapping[str, Path | bytes]) -> None:
        """Make files and trees appear, read-only, under /input."""

    async def listen(self, name: str, accept: Callable[[], asyncio.Protocol]) -> None:
        """Serve /run/sandbox/NAME until the container is removed."""

    async def exhausted(self, *, final: bool) -> str | None:
        """Return the limit that the container has reached, if any. Costly checks are spaced out unless `final`."""

    def usage(self) -> Usage:
        """Return what the container is using, without asking the engine."""

    def kill(self) -> None:
        """End every process in it, without waiting for the engine."""

    async def remove(self) -> None: ...


class Engine(Protocol):
    """Makes containers. Every method has a deadline.

    Raises:
        EngineError: the engine refused or did not answer.
        LaunchRefused: it can never make what was asked for.
    """

    name: str

    async def create(self, name: str, spec: Spec, uid: int) -> Container: ...

    def why_pending(self, spec: Spec) -> str | None:
        """Return what a container with this spec is waiting for, if any is waiting."""

    async def close(self) -> None: ...


class HostEngine(Engine, Protocol):
    """The engine on this host, which also keeps the images."""

    rootful: bool

    async def image_id(self, image: str) -> str | None: ...

    async def import_image(self, root_filesystem: Path, image: str) -> None: ...

    async def reap(self) -> int:
        """Remove every container of this owner. Returns how many there were."""
