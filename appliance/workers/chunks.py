"""Large answers leave a worker in pieces, so that the supervisor holds little of each and never parses it."""

import json
from collections.abc import Iterable, Iterator

CHUNK = 1 << 20


def in_chunks(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the same bytes, about a CHUNK at a time, however small or large the parts are."""
    chunk = bytearray()
    for part in parts:
        for start in range(0, len(part), CHUNK):
            chunk += part[start : start + CHUNK]
            if len(chunk) >= CHUNK:
                yield bytes(chunk)
                chunk.clear()
    if chunk:
        yield bytes(chunk)


def as_json(value: object) -> Iterator[bytes]:
    """Yield a value as one line of JSON, in chunks."""
    return in_chunks([json.dumps(value).encode(), b"\n"])
