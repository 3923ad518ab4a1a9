"""Runs beside a pod's sandbox, in a container of its own, and does there what the host does for a local one.

It fills the volumes that the sandbox has read-only, and carries the sandbox's sockets to the host over its own
stdin and stdout. When the host hangs up it ends the pod.
"""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import tarfile
import threading
from contextlib import suppress

from .init import SOCKETS
from .mux import CHUNK, Mux

READY = b"ready\n"
DONE = b"done"


class Courier:
    def __init__(self) -> None:
        self.mux = Mux(self._accept, 1)
        self._loop = asyncio.get_running_loop()

    def _accept(self, request: str, connection: socket.socket) -> None:
        threading.Thread(target=self._serve, args=(request, connection), daemon=True).start()

    def _serve(self, request: str, connection: socket.socket) -> None:
        verb, _, name = request.partition(" ")
        with connection, suppress(OSError):
            try:
                if verb == "unpack":
                    _unpack(connection)
                elif verb == "listen":
                    threading.Thread(target=self._relay, args=(name, _listener(name)), daemon=True).start()
            except (OSError, tarfile.TarError) as error:
                connection.sendall(repr(error).encode())
                return
            connection.sendall(DONE)  # which is all that a `ping` wants

    def _relay(self, name: str, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            if name == "control":  # init is the only caller that there will ever be
                os.unlink(f"{SOCKETS}/{name}")
            asyncio.run_coroutine_threadsafe(self._connect(name, connection), self._loop).result()

    async def _connect(self, name: str, connection: socket.socket) -> None:
        self.mux.connect(name, connection)


def _unpack(connection: socket.socket) -> None:
    with connection.makefile("rb") as stream:
        with tarfile.open(fileobj=stream, mode="r|*", bufsize=CHUNK) as tar:
            tar.extraction_filter = lambda member, _: member  # the host made it, and has chosen what it holds
            tar.extractall("/")
        stream.read()


def _listener(name: str) -> socket.socket:
    """Return a listening socket, whose path appears only once it can be connected to."""
    listener = socket.socket(socket.AF_UNIX)
    draft = f"{SOCKETS}/.{name}"
    listener.bind(draft)
    os.chmod(draft, 0o666)
    listener.listen(128)
    os.rename(draft, f"{SOCKETS}/{name}")
    return listener


async def _run() -> None:
    loop = asyncio.get_running_loop()
    courier = Courier()

    def read_stdin() -> None:
        if not (data := os.read(0, 4 * CHUNK)):
            os.kill(1, signal.SIGTERM)
            os._exit(0)
        courier.mux.feed(data)

    loop.add_reader(0, read_stdin)
    with open(1, "wb") as output:
        data = READY
        while True:
            output.write(data)  # the host always reads
            output.flush()
            data = await courier.mux.outgoing()


def main() -> None:
    os.umask(0o022)
    try:
        asyncio.run(_run())
    finally:
        os.kill(1, signal.SIGTERM)
