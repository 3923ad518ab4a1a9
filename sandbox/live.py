"""A sandbox that has passed attestation: start one command in it, and learn how that ended."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from sandbox import pausing
from sandbox.attest import Observation
from sandbox.engines import Container
from sandbox.errors import SandboxError, SandboxLost
from sandbox.guest import frames
from sandbox.space import Space
from sandbox.spec import SCRATCH, Command, Outcome, Spec

Stream = Literal["stdout", "stderr"]
OutputSink = Callable[[Stream, bytes], Awaitable[None]]
WATCH_SECONDS = 0.25


async def read_frame(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    """Read a frame of bounded size, since init shares a sandbox with untrusted code."""
    try:
        kind, size = frames.HEADER.unpack(await reader.readexactly(frames.HEADER.size))
        if size > frames.MAX_REPORT:
            raise SandboxLost(f"init sent a frame of {size} bytes")
        return kind, await reader.readexactly(size)
    except (asyncio.IncompleteReadError, ConnectionError):
        raise SandboxLost("the sandbox went away before its command ended") from None


@dataclass
class Capture:
    """An `OutputSink` that keeps what it is given. The output limit bounds its size."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)

    async def __call__(self, stream: Stream, data: bytes) -> None:
        getattr(self, stream).extend(data)


class Sandbox:
    def __init__(
        self, name: str, spec: Spec, container: Container, observation: Observation, space: Space | None = None
    ) -> None:
        self.name = name
        self.spec = spec
        self.observation = observation
        self._container = container
        self.pid = container.pid
        self.space = space
        """The sandbox's limit on disk, if it has a volume."""
        self.listen = container.listen
        self.usage = container.usage
        self._ended: asyncio.Future[Outcome | SandboxError] = asyncio.get_running_loop().create_future()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, command: Command, output: OutputSink) -> None:
        await self._container.supply(command.inputs)
        if self.space:
            await self.space.begin(self.pid)
        limits = self.spec.limits
        is_opaque = self.spec.is_opaque
        message = {
            "argv": list(command.argv),
            "env": {"HOME": "/tmp", "USER": "sandbox", "LANG": "C.UTF-8", "PATH": "$PATH", **command.env},
            "cwd": command.cwd,
            "relays": dict(command.relays),
            "scratch": SCRATCH,
            "inodes": limits.inodes if is_opaque else None,
            "pids": limits.pids if is_opaque else None,
            "memory": self.spec.placement is not None,
        }
        await self._send(frames.START, json.dumps(message).encode())
        self._tasks = [asyncio.create_task(self._settle(work)) for work in (self._follow(output), self._watch())]

    async def write(self, data: bytes) -> None:
        for offset in range(0, len(data), frames.CHUNK):
            await self._send(frames.STDIN, data[offset : offset + frames.CHUNK])

    async def close_stdin(self) -> None:
        await self._send(frames.STDIN, b"")

    async def wait(self) -> Outcome:
        """Raises: SandboxError, if the sandbox failed and not the command."""
        result = await asyncio.shield(self._ended)
        if isinstance(result, SandboxError):
            raise result
        return result

    @property
    def ended(self) -> bool:
        return self._ended.done()

    @property
    def alive(self) -> bool:
        return not self.ended and not self._container.reader.at_eof()

    async def check(self, *, final: bool = True) -> None:
        """End the sandbox now if it has reached a limit, rather than at the next routine look.

        Raises: SandboxError, if it turns out to be lost.
        """
        if not self.ended and (limit := await self._exhausted(final=final)):
            self.kill(limit)

    async def pause(self) -> None:
        """Stop all its processes until `unpause`. They can still be killed, unlike those of a frozen group."""
        if self.pid and not self.ended:
            await asyncio.to_thread(pausing.stop, self.pid)

    def unpause(self) -> None:
        if self.pid and not self.ended:
            pausing.resume(self.pid)

    def kill(self, cause: str) -> None:
        self._end(Outcome(cause))

    async def close(self) -> None:
        self.kill("stopped")
        for task in self._tasks:
            task.cancel()
        await self._container.remove()

    async def _exhausted(self, *, final: bool) -> str | None:
        if limit := await self._container.exhausted(final=final):
            return limit
        return "disk" if self.space and await self.space.full(now=final) else None

    def _end(self, result: Outcome | SandboxError) -> None:
        if not self.ended:
            self._ended.set_result(result)
            self._container.kill()
            self._container.writer.transport.abort()

    async def _send(self, kind: int, payload: bytes) -> None:
        if not self._container.writer.is_closing():
            self._container.writer.write(frames.pack(kind, payload))
            with suppress(ConnectionError):  # `wait` reports why
                await self._container.writer.drain()

    async def _settle(self, work: Awaitable[Outcome]) -> None:
        try:
            self._end(await work)
        except SandboxError as error:
            self._end(error)
        except Exception as error:
            self._end(SandboxLost(f"could not follow the sandbox: {error!r}"))

    async def _follow(self, output: OutputSink) -> Outcome:
        room = self.spec.limits.output
        while True:
            try:
                kind, payload = await read_frame(self._container.reader)
            except SandboxLost:
                if not self.ended and (limit := await self._container.exhausted(final=True)):
                    return Outcome(limit)
                raise
            if kind == frames.EXIT:
                limit = await self._exhausted(final=True)
                return Outcome(limit) if limit else Outcome("exit", int(payload))
            if kind == frames.EXHAUSTED:
                return Outcome(payload.decode() if payload in (b"disk", b"memory") else "processes")
            await output("stdout" if kind == frames.STDOUT else "stderr", payload[:room])
            room -= len(payload)
            if room < 0:
                return Outcome("output")

    async def _watch(self) -> Outcome:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.spec.limits.time):
                while not self.ended:
                    await asyncio.sleep(WATCH_SECONDS)
                    await self.check(final=False)
        return Outcome("time")
