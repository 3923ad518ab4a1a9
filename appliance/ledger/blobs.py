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
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

MIN_CHUNK = 2 << 10
MAX_CHUNK = 256 << 10
BOUNDARY = re.compile(rb"\}\s*[,\]]")
CHUNKS_PER_QUERY = 64
CHUNK_ID = struct.Struct("<Q")
# A long body is likely to continue the last one that had the same bytes here, past the prompt that agents share.
LANDMARK = slice(48 << 10, 49 << 10)
REMEMBERED_BYTES = 8 << 20
QUICK_BYTES = 256 << 10
"""The most that is hashed and compressed on the event loop."""
SLICE_BYTES = 1 << 20
SLICE_ROWS = 256
"""The most of a large body that is written or deleted in one step."""


class Piece(NamedTuple):
    start: int
    end: int
    hash: bytes


@dataclass(eq=False)
class Kept:
    """A large body whose chunks are stored already. They are safe from a sweep for as long as this object lives."""

    digest: str
    size: int
    ids: list[int]
    is_stored: bool = True
    """Whether its chunks were stored. If not, only its digest is known."""

    def __len__(self) -> int:
        return self.size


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


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def outline(content: bytes) -> tuple[str, list[Piece]]:
    """Return the content's digest and its chunks."""
    pieces = []
    start = 0
    for chunk in split(content):
        pieces.append(Piece(start, start + len(chunk), hashlib.sha256(chunk).digest()))
        start += len(chunk)
    return sha256(content), pieces


def is_quick_to_store(database: sqlite3.Connection, content: bytes) -> bool:
    """Return whether the content is small, or adds little to a conversation that was stored a moment ago."""
    if len(content) <= QUICK_BYTES:
        return True
    marks, _ = _known_start(database, content)
    return bool(marks) and len(content) - marks[-1].end <= QUICK_BYTES


def store(database: sqlite3.Connection, content: bytes | Kept) -> str:
    if isinstance(content, Kept):
        packed = struct.pack(f"<{len(content.ids)}Q", *content.ids)
        database.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (content.digest, _compress(packed)))
        return content.digest
    marks, ids = _known_start(database, content)
    end, total = (marks[-1].end, marks[-1].hash.copy()) if marks else (0, hashlib.sha256())
    chunks = list(split(content, end))
    for chunk in chunks:
        total.update(chunk)
        end += len(chunk)
        marks.append(Mark(end, total.copy()))
    digest = total.hexdigest()
    if _ids_of(database, digest) is None:
        batches = (chunks[at : at + CHUNKS_PER_QUERY] for at in range(0, len(chunks), CHUNKS_PER_QUERY))
        ids += b"".join(CHUNK_ID.pack(each) for batch in batches for each in _store_chunks(database, batch))
        database.execute("INSERT INTO blobs VALUES (?, ?)", (digest, _compress(ids)))
        _remember(Stored(content, marks, ids))
    return digest


def _remember(stored: Stored) -> None:
    if LANDMARK.stop <= len(stored.content) <= REMEMBERED_BYTES // 4:
        landmark = stored.content[LANDMARK]
        _remembered.pop(landmark, None)
        _remembered[landmark] = stored
        while sum(len(each.content) for each in _remembered.values()) > REMEMBERED_BYTES:
            del _remembered[next(iter(_remembered))]


def _known_start(database: sqlite3.Connection, content: bytes) -> tuple[list[Mark], bytes]:
    """Return the chunks that `content` begins with and that were stored a moment ago, so they need no hashing or
    search.
    """
    last = _remembered.get(content[LANDMARK])
    if not last or _ids_of(database, last.marks[-1].hash.hexdigest()) != last.ids:  # it may have been rolled back
        return [], b""
    count = bisect_left(last.marks, True, key=lambda mark: not content.startswith(memoryview(last.content)[: mark.end]))
    return last.marks[:count], last.ids[: count * CHUNK_ID.size]


def _ids_of(database: sqlite3.Connection, digest: str) -> bytes | None:
    rows = database.execute("SELECT chunks FROM blobs WHERE digest = ?", (digest,)).fetchall()
    return zlib.decompress(rows[0][0]) if rows else None


def chunks_of(database: sqlite3.Connection, digest: str) -> list[int]:
    return [each for (each,) in CHUNK_ID.iter_unpack(_ids_of(database, digest) or b"")]


def ids_by_hash(database: sqlite3.Connection, names: list[bytes]) -> dict[bytes, int]:
    return dict(database.execute(f"SELECT hash, id FROM chunks WHERE hash IN ({','.join('?' * len(names))})", names))


def insert_chunk(database: sqlite3.Connection, name: bytes, compressed: bytes) -> int:
    cursor = database.execute("INSERT OR IGNORE INTO chunks VALUES (NULL, ?, ?)", (name, compressed))
    if cursor.rowcount and cursor.lastrowid:
        return cursor.lastrowid
    return ids_by_hash(database, [name])[name]


def _store_chunks(database: sqlite3.Connection, chunks: list[memoryview]) -> list[int]:
    names = [hashlib.sha256(chunk).digest() for chunk in chunks]
    ids = ids_by_hash(database, names)
    for name, chunk in zip(names, chunks, strict=True):
        if name not in ids:
            ids[name] = insert_chunk(database, name, _compress(chunk))
    return [ids[name] for name in names]


def compress_each(chunks: list[bytes]) -> list[bytes]:
    return [_compress(chunk) for chunk in chunks]


def _compress(data: bytes | memoryview) -> bytes:
    """Compress with tables sized to the data. Setting up zlib's usual ones takes longer than a small chunk does."""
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


def delete(digests: Iterable[str], chunks: Iterable[int], database: sqlite3.Connection) -> None:
    _remembered.clear()
    database.executemany("DELETE FROM blobs WHERE digest = ?", ((each,) for each in digests))
    database.executemany("DELETE FROM chunks WHERE id = ?", ((each,) for each in chunks))
