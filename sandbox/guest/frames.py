"""The control channel between the host and init: one byte stream of typed, length-prefixed frames."""

import struct

HEADER = struct.Struct("!BI")
MAX_REPORT = 1 << 20
CHUNK = 1 << 16

HELLO = 0  # init to host: what init sees of its own sandbox, as JSON
START = 1  # host to init: the command, as JSON
STDIN = 2  # an empty one closes it
STDOUT = 3
STDERR = 4
EXIT = 5  # init to host: the exit code, as decimal text
EXHAUSTED = 6  # init to host: the name of a limit that was reached


def pack(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload
