"""The bytes of the link between two sandboxes: a message, an end, or a WireError."""

import socket
import struct
from contextlib import contextmanager, suppress

from graders.sealing.wire import HEADER, Wire, WireError

SEEDS = [
    HEADER.pack(12, 0, 0) + b'{"value": 1}',
    (HEADER.pack(23, 5, 2) + struct.pack("!QQ", 2, 3) + b'{"value": ["bytes", 1]}abcde') * 2,
]


@contextmanager
def checker(_folder):
    def check(data):
        ours, theirs = socket.socketpair()
        with ours, theirs, suppress(EOFError, WireError):
            theirs.sendall(data[:100_000])
            theirs.close()
            line, received = Wire(ours), 0
            while True:
                received += sum(map(len, line.receive()[1]))
                assert received <= len(data)

    yield check
