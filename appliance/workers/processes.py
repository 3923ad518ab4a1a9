"""The supervisor's handles on the workers and on their parent."""

import asyncio
import io
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from appliance.errors import Failure
from appliance.kinds import EXTRA_PACKAGES
from appliance.workers import serving, wire
from appliance.workers.confinement import Folders
from appliance.workers.wire import Kind, TooCostly, WorkerError

INHERITED = ("HOME", "XDG_CONFIG_HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "SUDO_UID", EXTRA_PACKAGES)
"""libgit2 reads the account's Git settings, and trusts the repositories of whoever ran sudo."""
NO_CERTIFICATES = {"SSL_CERT_FILE": "/nonexistent", "SSL_CERT_DIR": "/"}  # pygit2 would load them as it starts
PIECE = 1 << 20
LONG_JOB_NICENESS = 5


class Parent:
    """The process that forks workers.

    It is started afresh, so it has none of the supervisor's memory or environment.
    """

    def __init__(self, folders: Folders | None) -> None:
        self._folders = folders
        self.modules: set[str] = set()
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, sys.path))
        if folders:
            environment["TMPDIR"] = str(folders.temporary)  # SQLite reads it as it is imported
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-s", "-c", f"from {serving.__name__} import main; main()"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment | NO_CERTIFICATES,
                process_group=0,
            )

    def load(self, module: str) -> None:
        self._requests.send(module.encode())
        self.modules.add(module)

    def fork(self, module: str) -> socket.socket:
        """Ask for a worker that has `module`. It gets ready by itself, and ends if the channel is closed."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):  # `Worker.on` reports it
            ours.sendall(b"".join(wire.pickled(self._folders)))
            socket.send_fds(self._requests, [module.encode()], [theirs.fileno()])
        ours.setblocking(False)
        self.modules.add(module)
        return ours

    def close(self) -> None:
        """End the parent, and with it its workers."""
        self._requests.close()
        self.process.kill()
        self.process.wait()


class Worker:
    def __init__(self, channel: socket.socket, pid: int) -> None:
        self._channel = channel
        self._pid = pid
        self._process = os.pidfd_open(pid)
        self.is_reusable = True

    @classmethod
    async def on(cls, channel: socket.socket) -> "Worker":
        try:
            [pid] = serving.PID.unpack(await _receive(channel, serving.PID.size))
            return cls(channel, pid)
        except BaseException as error:
            channel.close()
            if isinstance(error, EOFError | OSError):
                raise Failure("no worker process could be started; see the supervisor's log") from error
            raise

    @property
    def is_alive(self) -> bool:
        ended = select.poll()
        ended.register(self._process, select.POLLIN)
        return not ended.poll(0)

    def lower_priority(self) -> None:
        """Lower the worker's priority.

        Only root could raise it again, so this is its last job, which also frees its memory.
        """
        self.is_reusable = False
        if self.is_alive:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._pid, LONG_JOB_NICENESS)
                Path(f"/proc/{self._pid}/autogroup").write_text(str(LONG_JOB_NICENESS))

    async def ask(self, message: list[bytes], expected: TypeAdapter[Any]) -> tuple[Kind, Any]:
        """Return an answer that has the expected type, or else a `wire.Error`."""
        loop = asyncio.get_running_loop()
        try:
            for part in message:
                for start in range(0, len(part), PIECE):
                    await loop.sock_sendall(self._channel, memoryview(part)[start : start + PIECE])
            heading = await _receive(self._channel, wire.HEADING.size)
            number, marker, text_size, attached_size = wire.HEADING.unpack(heading)
            if text_size > wire.MAX_JSON or attached_size > wire.MAX_BYTES:
                raise WorkerError("a worker's answer is too large")
            text = await _receive(self._channel, text_size)
            attached = await _receive(self._channel, attached_size)
        except (EOFError, ConnectionError):
            raise TooCostly("it takes more time or memory than is allowed") from None
        try:
            kind = Kind(number)
            if kind == Kind.END:
                return kind, None
            value = wire.decode(marker, text, attached)
            return kind, (wire.ERROR if kind == Kind.ERROR else expected).validate_python(value)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise WorkerError(f"a worker's answer is malformed: {str(error)[:1000]}") from None

    def close(self) -> None:
        self._kill()
        self._channel.close()
        os.close(self._process)

    async def end(self) -> None:
        """Kill it and wait, so that it writes nothing into a folder that its caller is about to remove."""
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        self._kill()
        loop.add_reader(self._process, ended.set)
        try:
            with suppress(TimeoutError):  # it may be stuck on a disk
                async with asyncio.timeout(0.5):
                    await ended.wait()
        finally:
            loop.remove_reader(self._process)
            self.close()

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._process, signal.SIGKILL)


def is_open(channel: socket.socket) -> bool:
    hung_up = select.poll()
    hung_up.register(channel, select.POLLRDHUP)
    return not hung_up.poll(0)


async def _receive(channel: socket.socket, size: int) -> bytes:
    received = io.BytesIO()  # it grows in place, where a join would copy all of a large answer in one step
    while left := size - received.tell():
        piece = await asyncio.get_running_loop().sock_recv(channel, min(left, PIECE))
        if not piece:
            raise EOFError
        received.write(piece)
    return received.getvalue()
