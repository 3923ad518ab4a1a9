"""One pod, reached through its courier."""

import asyncio
import os
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import aiohttp

from sandbox import observe
from sandbox.attest import Observation
from sandbox.engines.daemon import CALL_SECONDS
from sandbox.engines.kubernetes import archives, manifest
from sandbox.engines.kubernetes.api import Api
from sandbox.engines.kubernetes.manifest import COURIER, SANDBOX, Pod
from sandbox.errors import EngineError, SandboxLost
from sandbox.guest import courier
from sandbox.guest.mux import CHUNK, Mux
from sandbox.spec import INPUTS, Spec, Usage

# The first byte of each of the API's messages.
STDIN = b"\0"
STDOUT = b"\1"
STATUS_SECONDS = 5


class PodContainer:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    pid = None

    def __init__(self, api: Api, name: str, spec: Spec, store: archives.MountArchives) -> None:
        self._api = api
        self._name = name
        self._spec = spec
        self._archives = store
        self._mux = Mux(self._accept, 0)
        self._listeners: dict[str, Callable[[], asyncio.Protocol]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stream: aiohttp.ClientWebSocketResponse | None = None

    async def connect(self, running: Pod) -> None:
        """Start the courier, fill the read-only mounts, and only then let init begin."""
        self._running = running
        code = archives.guest_code()
        async with asyncio.timeout(CALL_SECONDS):
            self._stream = stream = await self._api.execute(
                self._name, COURIER, [*manifest.PYTHON, manifest.START_COURIER, str(len(code))]
            )
            await stream.send_bytes(STDIN + code)
            said = b""
            while said != STDOUT + courier.READY:
                if (message := await stream.receive()).type != aiohttp.WSMsgType.BINARY:
                    raise SandboxLost(f"the pod's courier did not start: {said[-300:]!r}")
                said = message.data if message.data[:1] == STDOUT else said + message.data[1:]
        for work in (self._read_stream(stream), self._write_stream(stream)):
            self._spawn(work)
        for mount in self._spec.read_only:
            await self._ask("unpack", await self._archives.of(mount))

        control: asyncio.Future[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Future()
        reader = asyncio.StreamReader(1 << 20)
        await self.listen(
            "control", lambda: asyncio.StreamReaderProtocol(reader, lambda *ends: control.set_result(ends))
        )
        self.reader, self.writer = await asyncio.wait_for(control, CALL_SECONDS)

    async def observe(self, report: Mapping[str, Any]) -> Observation:
        pod = {
            "node": self._running["spec"].get("nodeName"),
            "image": manifest.status_of(self._running, SANDBOX).get("imageID"),
        }
        return observe.reported(report, self._spec.limits, manifest.additions(self._running), pod)

    async def supply(self, inputs: Mapping[str, Path | bytes]) -> None:
        if files := {f"{INPUTS}/{name}": source for name, source in inputs.items()}:
            with await asyncio.to_thread(archives.pack, files, self._archives.folder) as tar_file:
                await self._ask("unpack", tar_file)

    async def listen(self, name: str, accept: Callable[[], asyncio.Protocol]) -> None:
        self._listeners[name] = accept
        await self._ask(f"listen {name}")

    async def exhausted(self, *, final: bool) -> str | None:
        """Return "memory" if the pod ran out of it.

        Init reports other limits. Raises: SandboxLost, if the cluster ended it.
        """
        if not final:
            return None
        with suppress(SandboxLost):
            await self._ask("ping")  # whatever the courier saw before now has then arrived
        deadline = asyncio.get_running_loop().time() + STATUS_SECONDS
        while True:
            found = await self._api.call("GET", f"/{self._name}")
            if how := manifest.loss(found):
                raise SandboxLost(f"the pod {self._name} was lost: {how}")
            if ended := manifest.status_of(found or {}, SANDBOX)["state"].get("terminated"):
                return "memory" if ended["reason"] == "OOMKilled" else None
            if not self.reader.at_eof() or asyncio.get_running_loop().time() > deadline:
                return None
            await asyncio.sleep(0.25)  # the kubelet learns a moment after we do

    def usage(self) -> Usage:
        return dict.fromkeys(("memory", "pids", "cpu_seconds"))

    def kill(self) -> None:
        """Close the channel. Init then ends, and takes every process with it."""
        self._mux.close()
        for task in self._tasks:
            task.cancel()
        if stream := self._stream:
            self._stream = None
            self._closing = asyncio.create_task(stream.close())

    async def remove(self) -> None:
        self.kill()
        if hasattr(self, "writer"):
            self.writer.close()
        await self._api.call("DELETE", f"/{self._name}")

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _read_stream(self, stream: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(ValueError, OSError):
            async for message in stream:
                if message.type == aiohttp.WSMsgType.BINARY and message.data[:1] == STDOUT:
                    self._mux.feed(message.data[1:])
        self.kill()

    async def _write_stream(self, stream: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(OSError):  # `_read_stream` sees the end too
            while True:
                await stream.send_bytes(STDIN + await self._mux.outgoing())

    def _accept(self, name: str, connection: socket.socket) -> None:
        accept = self._listeners.pop(name, None) if name == "control" else self._listeners.get(name)
        if not accept:
            connection.close()
            return
        self._spawn(asyncio.get_running_loop().connect_accepted_socket(accept, connection))

    async def _ask(self, request: str, tar_file: IO[bytes] | None = None) -> None:
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        sent = 0
        answer = b""
        self._mux.connect(request, theirs)
        with ours, suppress(OSError):  # a timeout among them
            ours.setblocking(False)
            while tar_file and (data := os.pread(tar_file.fileno(), 4 * CHUNK, sent)):
                await asyncio.wait_for(loop.sock_sendall(ours, data), CALL_SECONDS)
                sent += len(data)
            ours.shutdown(socket.SHUT_WR)
            answer = await asyncio.wait_for(loop.sock_recv(ours, 500), CALL_SECONDS)
        if not answer:
            raise SandboxLost(f"the pod {self._name} stopped answering")
        if answer != courier.DONE:
            raise EngineError(f"the pod's courier could not {request}: {answer.decode(errors='replace')}")
