"""Many socket connections over one byte stream. The host and a pod's courier each run one end.

Each connection has its own window, so one that is not read holds up no other, and fills no memory.
"""

from __future__ import annotations

import asyncio
import itertools
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

HEADER = struct.Struct("!IBI")
"""Channel, kind and size."""
OPEN, DATA, CREDIT = range(3)
CHUNK = 1 << 16
WINDOW = 1 << 19
MAX_CHANNELS = 264


class Channel:
    def __init__(self, connection: socket.socket, send: Callable[[int, bytes], None]) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._send = send
        self._inbox = bytearray()
        self._arrived = asyncio.Event()
        self._ended = False
        self._in_flight = 0
        self._credited = asyncio.Event()

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == CREDIT:
            self._in_flight -= WINDOW // 4
            self._credited.set()
            return
        if len(self._inbox) > WINDOW:
            raise ValueError("the other end overran its window")
        self._inbox += payload
        self._ended = not payload
        self._arrived.set()

    async def carry(self) -> None:
        with self._socket:
            directions = [asyncio.ensure_future(each) for each in (self._outward(), self._inward())]
            await asyncio.gather(*directions, return_exceptions=True)  # cancelled, it waits for both to stop

    async def _outward(self) -> None:
        with suppress(OSError):
            while data := await asyncio.get_running_loop().sock_recv(self._socket, CHUNK):
                self._send(DATA, data)
                self._in_flight += len(data)
                while self._in_flight >= WINDOW:
                    self._credited.clear()
                    await self._credited.wait()
        self._send(DATA, b"")

    async def _inward(self) -> None:
        delivered = 0
        while self._inbox or not self._ended:
            if not (data := bytes(self._inbox[:CHUNK])):
                self._arrived.clear()
                await self._arrived.wait()
                continue
            del self._inbox[:CHUNK]
            with suppress(OSError):  # its reader has gone, which `_outward` reports
                await asyncio.get_running_loop().sock_sendall(self._socket, data)
            owed, delivered = divmod(delivered + len(data), WINDOW // 4)
            if owed:
                self._send(CREDIT, b"")
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)


class Mux:
    def __init__(self, accept: Callable[[str, socket.socket], None], first: int) -> None:
        """`accept` is given each connection that the other end opens. One end's `first` is 0, and the other's 1."""
        self._accept = accept
        self._numbers = itertools.count(first, 2)
        self._channels: dict[int, tuple[Channel, asyncio.Future[None]]] = {}
        self._unread = bytearray()
        self._unsent = bytearray()
        self._has_more = asyncio.Event()
        self._closed = False

    def connect(self, name: str, connection: socket.socket) -> None:
        if self._closed or len(self._channels) >= MAX_CHANNELS:
            connection.close()
            return
        number = next(self._numbers)
        self._send(number, OPEN, name.encode())
        self._add(number, connection)

    async def outgoing(self) -> bytes:
        await self._has_more.wait()
        self._has_more.clear()
        data = bytes(self._unsent)
        self._unsent = bytearray()
        return data

    def feed(self, data: bytes) -> None:
        """Raises: ValueError, if the other end breaks the rules."""
        self._unread += data
        while len(self._unread) >= HEADER.size and not self._closed:
            number, kind, size = HEADER.unpack_from(self._unread)
            if size > CHUNK or kind > CREDIT or len(self._unsent) > 2 * MAX_CHANNELS * WINDOW:
                raise ValueError("the other end sent a bad frame, or does not read")
            if len(self._unread) < HEADER.size + size:
                return
            payload = bytes(self._unread[HEADER.size : HEADER.size + size])
            del self._unread[: HEADER.size + size]
            if kind == OPEN:
                self._opened(number, payload.decode())
            elif number in self._channels:
                self._channels[number][0].receive(kind, payload)

    def close(self) -> None:
        self._closed = True
        for _, task in self._channels.values():
            asyncio.get_running_loop().call_soon(task.cancel)  # once it has begun, so that it closes its socket

    def _opened(self, number: int, name: str) -> None:
        if number in self._channels or len(self._channels) >= 2 * MAX_CHANNELS:
            raise ValueError("the other end opened too many channels, or one twice")
        ours, theirs = socket.socketpair()
        self._add(number, ours)
        self._accept(name, theirs)

    def _add(self, number: int, connection: socket.socket) -> None:
        channel = Channel(connection, lambda kind, payload: self._send(number, kind, payload))
        task = asyncio.ensure_future(channel.carry())
        self._channels[number] = channel, task
        task.add_done_callback(lambda _: self._channels.pop(number))

    def _send(self, number: int, kind: int, payload: bytes) -> None:
        self._unsent += HEADER.pack(number, kind, len(payload)) + payload
        self._has_more.set()
