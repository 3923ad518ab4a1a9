"""Stores large bodies and sweeps away purged ones: workers compute, and the loop writes a slice at a time.

A sweep works from a snapshot, so it spares whatever has been stored, or is being stored, since it began.
"""

import asyncio
import sqlite3
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from appliance import workers
from appliance.ledger import blobs, bodies
from appliance.ledger.blobs import SLICE_BYTES, SLICE_ROWS, Kept

Write = Callable[[Callable[[sqlite3.Connection], None]], Awaitable[None]]
"""Makes a change that is no event, and waits until it is durable."""
PURGED_TEXTS = """SELECT seq FROM settings CROSS JOIN texts ON work = substr(name, 8) AND seq < CAST(value AS INTEGER)
    WHERE name GLOB 'erased/*' LIMIT ?"""


class Storage:
    def __init__(self, folder: Path, database: sqlite3.Connection, write: Write) -> None:
        self._folder = folder
        self._database = database
        self._write = write
        self._being_stored = weakref.WeakSet[Kept]()
        self._sweeping = asyncio.Lock()
        self._spared: tuple[set[str], set[int]] | None = None

    def _store(self, content: bytes | Kept) -> str:
        digest = blobs.store(self._database, content)
        if self._spared:
            self._spared[0].add(digest)
            self._spared[1].update(blobs.chunks_of(self._database, digest))
        return digest

    def store_all(self, contents: Mapping[str, bytes | Kept], *, keep_bodies: bool) -> dict[str, dict[str, str]]:
        """Store an event's blobs. Return its `blobs` field, and its `digests` if some are not kept."""
        stored = {}
        dropped = {}
        for name, content in contents.items():
            if isinstance(content, Kept) and not (keep_bodies and content.is_stored):
                dropped[name] = content.digest
            elif isinstance(content, bytes) and not keep_bodies:
                dropped[name] = blobs.sha256(content)
            else:
                stored[name] = self._store(content)
        return {"blobs": stored, "digests": dropped} if dropped else {"blobs": stored}

    async def keep(self, content: bytes) -> Kept:
        digest, pieces = await workers.run(blobs.outline, content)
        kept = Kept(digest, len(content), [0] * len(pieces))
        self._being_stored.add(kept)
        for batch in _slices(pieces):
            await self._keep_slice(content, pieces, batch, kept)
        return kept

    async def digest_only(self, content: bytes) -> Kept:
        return Kept(await workers.run(blobs.sha256, content), len(content), [], is_stored=False)

    async def _keep_slice(self, content: bytes, pieces: list[blobs.Piece], batch: range, kept: Kept) -> None:
        def insert(database: sqlite3.Connection) -> None:
            for at, data in zip(missing, compressed, strict=True):
                kept.ids[at] = blobs.insert_chunk(database, pieces[at].hash, data)

        def take_known(database: sqlite3.Connection) -> None:
            known = blobs.ids_by_hash(database, [pieces[at].hash for at in batch])
            for at in batch:
                kept.ids[at] = known.get(pieces[at].hash, 0)

        if self._database.in_transaction:  # a chunk that is only staged may yet be rolled back
            await self._write(take_known)
        else:
            take_known(self._database)
            await asyncio.sleep(0)
        if missing := [at for at in batch if not kept.ids[at]]:
            chunks = [content[pieces[at].start : pieces[at].end] for at in missing]
            compressed = await workers.run(blobs.compress_each, chunks)
            await self._write(insert)

    async def sweep(self) -> None:
        """Delete the texts that were purged, the blobs that no event needs, and the chunks that no blob needs."""
        async with self._sweeping:
            while purged := self._database.execute(PURGED_TEXTS, (SLICE_ROWS,)).fetchall():
                await self._write(partial(_delete_texts, purged))
            digests: set[str] = set()
            ids: set[int] = set()
            self._spared = digests, ids
            try:
                await self._write(lambda _: None)  # so that the snapshot has all that was stored before now
                async with workers.stream(bodies.unused, self._folder, limits=workers.BULK) as batches:
                    async for dead_blobs, dead_chunks in batches:
                        being_stored = (kept.ids for kept in self._being_stored)
                        unwanted = (set(dead_chunks) - ids).difference(*being_stored)
                        await self._write(partial(blobs.delete, set(dead_blobs) - digests, unwanted))
            finally:
                self._spared = None


def _delete_texts(numbers: list[tuple[int]], database: sqlite3.Connection) -> None:
    database.executemany("DELETE FROM texts WHERE seq = ?", numbers)


def _slices(pieces: Sequence[blobs.Piece]) -> Iterator[range]:
    first = 0
    for at, piece in enumerate(pieces, 1):
        if at == len(pieces) or at - first == SLICE_ROWS or piece.end - pieces[first].start >= SLICE_BYTES:
            yield range(first, at)
            first = at
