"""Bodies and logs, kept byte for byte as compressed chunks that are each stored once.

A conversation resends its history with every call. Chunks end between the objects of a JSON
array, so the same messages give the same chunks wherever in a body they stand.
"""

import hashlib
import re
import sqlite3
import struct
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

MIN_CHUNK, MAX_CHUNK = 2 << 10, 256 << 10
BOUNDARY = re.compile(rb"\}\s*[,\]]")
CHUNKS_PER_QUERY = 64
CHUNK_ID = struct.Struct("<Q")
# A long body is likely to continue the last one that had the same bytes here, past the prompt that agents share.
LANDMARK = slice(48 << 10, 49 << 10)
REMEMBERED_BYTES = 8 << 20


class Mark(NamedTuple):
    """The end of a chunk, and the hash of the content so far."""

    end: int
    hash: "hashlib._Hash"


class Stored(NamedTuple):
    content: bytes
    marks: list[Mark]
    ids: bytes


_remembered: dict[bytes, Stored] = {}


def split(content: bytes, start: int = 0) -> Iterator[memoryview]:
    while start < len(content):
        boundary = BOUNDARY.search(content, start + MIN_CHUNK, start + MAX_CHUNK)
        end = boundary.start() + 1 if boundary else start + MAX_CHUNK
        yield memoryview(content)[start:end]
        start = end


def store(database: sqlite3.Connection, content: bytes) -> str:
    marks, ids = _known_start(database, content)
    end, total = (marks[-1].end, marks[-1].hash.copy()) if marks else (0, hashlib.sha256())
    for chunk in (chunks := list(split(content, end))):
        total.update(chunk)
        marks.append(Mark(end := end + len(chunk), total.copy()))
    if _ids_of(database, digest := total.hexdigest()) is None:
        batches = (chunks[at : at + CHUNKS_PER_QUERY] for at in range(0, len(chunks), CHUNKS_PER_QUERY))
        ids += b"".join(CHUNK_ID.pack(each) for batch in batches for each in _store_chunks(database, batch))
        database.execute("INSERT INTO blobs VALUES (?, ?)", (digest, _compress(ids)))
        _remember(Stored(content, marks, ids))
    return digest


def _remember(stored: Stored) -> None:
    if LANDMARK.stop <= len(stored.content) <= REMEMBERED_BYTES // 4:
        _remembered.pop(landmark := stored.content[LANDMARK], None)
        _remembered[landmark] = stored
        while sum(len(each.content) for each in _remembered.values()) > REMEMBERED_BYTES:
            del _remembered[next(iter(_remembered))]


def _known_start(database: sqlite3.Connection, content: bytes) -> tuple[list[Mark], bytes]:
    """The chunks that `content` begins with and that were stored a moment ago, so they need no hashing or search."""
    last = _remembered.get(content[LANDMARK])
    if not last or _ids_of(database, last.marks[-1].hash.hexdigest()) != last.ids:  # it may have been rolled back
        return [], b""
    count = bisect_left(last.marks, True, key=lambda mark: not content.startswith(memoryview(last.content)[: mark.end]))
    return last.marks[:count], last.ids[: count * CHUNK_ID.size]


def _ids_of(database: sqlite3.Connection, digest: str) -> bytes | None:
    rows = database.execute("SELECT chunks FROM blobs WHERE digest = ?", (digest,)).fetchall()
    return zlib.decompress(rows[0][0]) if rows else None


def _store_chunks(database: sqlite3.Connection, chunks: list[memoryview]) -> list[int]:
    names = [hashlib.sha256(chunk).digest() for chunk in chunks]
    ids = dict(database.execute(f"SELECT hash, id FROM chunks WHERE hash IN ({','.join('?' * len(names))})", names))
    for name, chunk in zip(names, chunks, strict=True):
        if name not in ids:
            ids[name] = database.execute("INSERT INTO chunks VALUES (NULL, ?, ?)", (name, _compress(chunk))).lastrowid
    return [ids[name] for name in names]


def _compress(data: bytes | memoryview) -> bytes:
    """Setting up zlib's usual tables takes longer than compressing a small chunk does."""
    bits = min(max(len(data).bit_length(), 9), zlib.MAX_WBITS)
    compressor = zlib.compressobj(1, wbits=bits, memLevel=bits - 7)
    return compressor.compress(data) + compressor.flush()


def load(database: sqlite3.Connection, digest: str) -> bytes | None:
    if (ids := _ids_of(database, digest)) is None:
        return None
    rows = (
        row
        for key in CHUNK_ID.iter_unpack(ids)
        for row in database.execute("SELECT data FROM chunks WHERE id = ?", key)
    )
    return b"".join(zlib.decompress(data) for (data,) in rows)


def sweep(database: sqlite3.Connection) -> None:
    """Delete the blobs that no event needs any more, and the chunks that were theirs alone."""
    _remembered.clear()
    database.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM blob_uses)")
    database.execute("CREATE TEMP TABLE live (id INTEGER PRIMARY KEY)")
    for (ids,) in database.execute("SELECT chunks FROM blobs"):
        database.executemany("INSERT OR IGNORE INTO live VALUES (?)", CHUNK_ID.iter_unpack(zlib.decompress(ids)))
    database.execute("DELETE FROM chunks WHERE id NOT IN live")
    database.execute("DROP TABLE live")
