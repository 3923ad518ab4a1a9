"""Messages between the two sandboxes: JSON, with large binary parts beside it."""

from __future__ import annotations

import _socket  # `socket` takes longer to import than a whole small grading does
import json
import select
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from graders import places

HEADER = struct.Struct("!IQI")
GREETING = struct.Struct("!c16s")
NEW_PROCESS = b"P"
CALLS = b"C"
PROGRAM = b"R"

MAX_JSON = 64 << 20
MAX_BINARY = 1 << 30
MAX_BUFFERS = 1 << 20
SMALL = 1 << 16

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class WireError(Exception):
    """The other side sent something that is not a message, or is too large to be one."""


class DeadlinePassed(Exception):
    pass


class Wire:
    def __init__(self, connection: _socket.socket, on_send: Callable[[Any], None] | None = None) -> None:
        self.socket = connection
        self._on_send = on_send
        self._early = b""
        self._deadline: float | None = None

    @classmethod
    def dial(cls, purpose: bytes = b"", process: bytes = b"", on_send: Callable[[Any], None] | None = None) -> Wire:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect(places.LINK)
        if purpose:
            connection.sendall(GREETING.pack(purpose, process))
        return cls(connection, on_send)

    def send(self, message: Any, buffers: Sequence[Any] = ()) -> None:
        text = _encode(message).encode()
        sizes = [len(buffer) for buffer in buffers]
        _check(len(text), sum(sizes), len(sizes))
        head = HEADER.pack(len(text), sum(sizes), len(sizes)) + struct.pack(f"!{len(sizes)}Q", *sizes) + text
        for part in [b"".join((head, *buffers))] if sum(sizes) < SMALL else (head, *buffers):
            if self._on_send:
                self._on_send(part)
            self.socket.sendall(part)

    def receive(self, deadline: float | None = None) -> tuple[Any, list[bytearray]]:
        """Raises: EOFError, WireError; Overdue, when the monotonic clock passes `deadline`."""
        self._deadline = deadline
        text_size, total, count = HEADER.unpack(self._read(HEADER.size))
        _check(text_size, total, count)
        sizes = struct.unpack(f"!{count}Q", self._read(8 * count))
        if sum(sizes) != total:
            raise WireError("its parts do not add up")
        try:
            message = json.loads(self._read(text_size))
        except (ValueError, RecursionError):
            raise WireError("it is not JSON, or nests too deeply") from None
        return message, [self._read(size) for size in sizes]

    def _read(self, size: int) -> bytearray:
        if size and not self._early:
            self._wait()
            self._early = self.socket.recv(SMALL)
        have = min(size, len(self._early))
        data = bytearray(size)
        data[:have] = self._early[:have]
        self._early = self._early[have:]
        while have < size:
            self._wait()
            if not (count := self.socket.recv_into(memoryview(data)[have:])):
                raise EOFError
            have += count
        return data

    def _wait(self) -> None:
        if self._deadline is not None:
            left = self._deadline - time.monotonic()
            if left <= 0 or not select.select([self.socket], [], [], left)[0]:
                raise DeadlinePassed

    @property
    def closed(self) -> bool:
        return self.socket.fileno() < 0

    def close(self) -> None:
        self.socket.close()


def _check(text_size: int, total: int, count: int) -> None:
    if text_size > MAX_JSON or total > MAX_BINARY or count > MAX_BUFFERS:
        raise WireError(f"it is past the limit of {MAX_JSON >> 20} MiB of values and {MAX_BINARY >> 20} MiB of arrays")
