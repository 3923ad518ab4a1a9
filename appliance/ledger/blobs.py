"""Bodies and logs, kept byte for byte as compressed chunks that are each stored once.

A conversation resends its history with every call. Chunks end between the objects of a JSON
array, so the same messages give the same chunks wherever in a body they stand.
"""

import re
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice

MIN_CHUNK, MAX_CHUNK = 2 << 10, 256 << 10
BOUNDARY = re.compile(rb"\}\s*[,\]]")
CHUNKS_PER_QUERY = 64
CHUNK_ID = struct.Struct("<Q")


def split(content: bytes) -> Iterator[memoryview]:
    start = 0
    while start < len(content):
        boundary = BOUNDARY.search(content, start + MIN_CHUNK, start + MAX_CHUNK)
        end = boundary.start() + 1 if boundary else start + MAX_CHUNK
        yield memoryview(content)[start:end]
        start = end


def store(database: sqlite3.Connection, content: bytes) -> str:
    digest = sha256(content).hexdigest()
    if not database.execute("SELECT 1 FROM blobs WHERE digest = ?", (digest,)).fetchall():
        chunks, ids = split(content), list[int]()
        while batch := list(islice(chunks, CHUNKS_PER_QUERY)):
            ids += _store_chunks(database, batch)
        packed = struct.pack(f"<{len(ids)}Q", *ids)
        database.execute("INSERT INTO blobs VALUES (?, ?)", (digest, _compress(packed)))
    return digest


def _store_chunks(database: sqlite3.Connection, chunks: list[memoryview]) -> list[int]:
    names = [sha256(chunk).digest() for chunk in chunks]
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
    for (ids,) in database.execute("SELECT chunks FROM blobs WHERE digest = ?", (digest,)).fetchall():
        query = "SELECT data FROM chunks WHERE id = ?"
        rows = (row for key in CHUNK_ID.iter_unpack(zlib.decompress(ids)) for row in database.execute(query, key))
        return b"".join(zlib.decompress(data) for (data,) in rows)
    return None


def sweep(database: sqlite3.Connection) -> None:
    """Delete the blobs that no event needs any more, and the chunks that were theirs alone."""
    database.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM blob_uses)")
    database.execute("CREATE TEMP TABLE live (id INTEGER PRIMARY KEY)")
    for (ids,) in database.execute("SELECT chunks FROM blobs"):
        database.executemany("INSERT OR IGNORE INTO live VALUES (?)", CHUNK_ID.iter_unpack(zlib.decompress(ids)))
    database.execute("DELETE FROM chunks WHERE id NOT IN live")
    database.execute("DROP TABLE live")
