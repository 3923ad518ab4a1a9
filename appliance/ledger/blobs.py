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

MIN_CHUNK, MAX_CHUNK = 2 << 10, 256 << 10
BOUNDARY = re.compile(rb"\}\s*[,\]]")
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
        ids = b"".join(CHUNK_ID.pack(_store_chunk(database, chunk)) for chunk in split(content))
        database.execute("INSERT INTO blobs VALUES (?, ?)", (digest, zlib.compress(ids, 1)))
    return digest


def _store_chunk(database: sqlite3.Connection, chunk: memoryview) -> int | None:
    name = sha256(chunk).digest()
    for (known,) in database.execute("SELECT id FROM chunks WHERE hash = ?", (name,)).fetchall():
        return int(known)
    return database.execute("INSERT INTO chunks VALUES (NULL, ?, ?)", (name, zlib.compress(chunk, 1))).lastrowid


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
