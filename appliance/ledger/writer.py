"""Appending. Every transaction carries a new signed checkpoint, so nothing acknowledged is unsigned."""

import asyncio
import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from appliance.errors import Failure
from appliance.ids import new_id
from appliance.ledger import blobs, keys, merkle, tables
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.reader import DATABASE, Reader, check_format
from appliance.ledger.reserve import STEP_BYTES, Reserve
from appliance.ledger.tables import shape

DISK_FULL = "the disk is full, so work is paused until there is room; `appliance gc --dry-run` shows what can go"
PRAGMAS = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 33554432; -- a long read lets the write-ahead log grow, and this shrinks it again
    PRAGMA wal_autocheckpoint = 4000"""  # 16 MB: inside the reserve, and too rare to set the gateway's p99
OUT_OF_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE")
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class LedgerError(Failure):
    """Nothing was recorded, so the thing must not be done."""

    status = 503


@dataclass(frozen=True)
class Fact:
    type: str
    actor: str
    data: Mapping[str, Any]
    """`id`, where there is one, names the thing that the fact is about."""
    run: str | None = None
    blobs: Mapping[str, bytes] = field(default_factory=dict)


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).isoformat(timespec="microseconds").replace("+00:00", "Z")


class Ledger(Reader):
    key: Ed25519PrivateKey
    committed: int
    _tree: merkle.Tree
    _previous: str | None

    def __init__(self, folder: Path, key_folder: Path, *, restorer: str | None = None) -> None:
        """With a `restorer`, this is a copy: it goes on under a new origin, and a new key if its own is missing."""
        folder.mkdir(0o700, exist_ok=True)
        self._key_folder, self.reserve = key_folder, Reserve(folder / "reserve")
        if self.reserve.free_bytes() < STEP_BYTES:
            self.reserve.spend()
        super().__init__(sqlite3.connect(folder / DATABASE, isolation_level=None))
        self.write_error: str | None = None
        """Why a commit failed, if one has since the start."""
        self._batch: list[tuple[tuple[Fact, ...], asyncio.Future[None]]] = []
        self._grown = asyncio.Event()
        try:
            self.database.executescript(PRAGMAS)
            self._open(check_format(self.database, folder / DATABASE), restorer)
        except BaseException as error:
            self.database.close()
            if isinstance(error, sqlite3.Error):
                raise Failure(f"cannot open {folder / DATABASE}: {self._explain(error)}") from None
            raise
        self.committed = self._tree.size
        self.has_room()

    def append(self, *facts: Fact) -> asyncio.Future[None]:
        """Record `facts` together or not at all.

        Queries see them at once, so a check followed by an append cannot be raced. Await the result
        before acting on them: appends made in one pass of the event loop share one commit.
        """
        loop = asyncio.get_running_loop()
        durable = loop.create_future()
        if not self._batch:
            loop.call_soon(self._commit)
        self._batch.append((facts, durable))
        try:
            self._stage(facts)
        except Exception as error:
            self._recover(error, culprit=durable)
        return durable

    def rotate_key(self, actor: str) -> None:
        """The old key endorses the new one in the log, so whoever trusts either can verify all of it."""
        self._commit()
        successor = keys.create(self._key_folder / keys.NEXT)
        public = keys.to_pem(successor.public_key())
        endorsement = self.key.sign(keys.handover(self._previous, public)).hex()
        try:
            self._stage((Fact("key.rotated", actor, {"key": public, "endorsement": endorsement}),))
            self.key = successor
            self._sign_and_commit()
        except sqlite3.Error as error:
            self.database.rollback()
            raise LedgerError(f"the key was not rotated: {error}") from None
        finally:
            self.key = keys.signing_key(self._key_folder, self.public_key())
            self._load_head()

    async def grown(self) -> None:
        """Wait for the next commit."""
        await self._grown.wait()

    def has_room(self) -> bool:
        """Without room, work in hand is recorded and no more is begun."""
        return self.reserve.has_room()

    def forget_overwritten(self) -> None:
        """Empty the write-ahead log, which still holds what a purge has just deleted."""
        self._commit()
        self.database.executescript(
            "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 5000"
        )

    def close(self) -> None:
        self._commit()
        self.database.close()

    def _open(self, found: int, restorer: str | None) -> None:
        """Create, restore or upgrade the ledger in one transaction, so that a crash leaves it as it was."""
        is_current = found == tables.FORMAT and shape.is_current(self.database)
        if not is_current:
            storage = "" if found else tables.STORAGE
            self.database.executescript(f"BEGIN; {storage} PRAGMA user_version = {tables.FORMAT};")
            shape.rebuild(self.database, in_place=True)
        named = self.public_key() if found else None
        self.key = keys.signing_key(self._key_folder, named, or_new=bool(restorer or not found))
        origin = f"sandbox-appliance/{new_id('log', 8)}"
        birth = {"format": tables.FORMAT, "origin": origin, "key": keys.to_pem(self.key.public_key())}
        facts = []
        if named is None:
            self._origin, self._tree, self._previous = origin, merkle.Tree(), None
            facts.append(Fact("ledger.created", "appliance", birth))
        else:
            self._load_head(keys.from_pem(named))
            if restorer:
                self._origin = origin
                facts.append(Fact("ledger.restored", restorer, birth | {"checkpoint": self.checkpoint()}))
            if not is_current:
                facts.append(Fact("ledger.upgraded", "appliance", {"format": tables.FORMAT, "from": found}))
        if facts:
            self._stage(tuple(facts))
            self._sign_and_commit()

    def _load_head(self, signer: Ed25519PublicKey | None = None) -> None:
        """Take up the tree from the last checkpoint, so that nothing edited meanwhile is ever signed."""
        note, peaks = self.database.execute("SELECT checkpoint, peaks FROM head").fetchone()
        size, line = self.database.execute("SELECT seq, line FROM events ORDER BY seq DESC LIMIT 1").fetchone()
        self._tree = merkle.Tree(size, (peaks[at : at + 32] for at in range(0, len(peaks), 32)))
        try:
            signed = Checkpoint.open(note, signer or self.key.public_key())
            if (signed.size, signed.root) != (size, self._tree.root()):
                raise ValueError("it does not match the events")
        except ValueError as error:
            raise Failure(f"the ledger's checkpoint is wrong: {error}; see `appliance audit verify`") from None
        self._origin, self._previous = signed.origin, merkle.leaf_hash(line).hex()

    def _stage(self, facts: tuple[Fact, ...]) -> None:
        if not self.database.in_transaction:
            self.database.execute("BEGIN")
        for fact in facts:
            event = {
                "seq": self._tree.size + 1,
                "time": timestamp(),
                "type": fact.type,
                "actor": fact.actor,
                "run": fact.run,
                "data": fact.data,
                "blobs": {name: blobs.store(self.database, content) for name, content in fact.blobs.items()},
                "prev": self._previous,
            }
            line = _encode(event).encode()
            self.database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (*tables.index_columns(event), line))
            tables.apply(self.database, event)
            if fact.type == "blobs.purged":
                blobs.sweep(self.database)
            leaf = merkle.leaf_hash(line)
            self._tree.add(leaf)
            self._previous = leaf.hex()

    def _sign_and_commit(self) -> None:
        note = Checkpoint(self._origin, self._tree.size, self._tree.root()).sign(self.key)
        self.database.execute(
            "REPLACE INTO head (rowid, checkpoint, peaks) VALUES (1, ?, ?)", (note, b"".join(self._tree.peaks))
        )
        self.database.execute("COMMIT")

    def _commit(self) -> None:
        while self._batch:
            try:
                self._sign_and_commit()
            except sqlite3.Error as error:
                self._recover(error, culprit=None)
                continue
            self.committed = self._tree.size
            self._finish(None)
            self._grown.set()
            self._grown = asyncio.Event()

    def _recover(self, error: Exception, culprit: asyncio.Future[None] | None) -> None:
        """Roll back, and stage again whatever still has a chance."""
        while True:
            self.database.rollback()
            self._load_head()
            if getattr(error, "sqlite_errorname", None) in OUT_OF_SPACE and self.reserve.spend():
                pass
            elif culprit:
                self._batch.pop()
                culprit.set_exception(LedgerError(f"the ledger cannot record this: {self._explain(error)}"))
                culprit = None
            else:
                self.write_error = self._explain(error)
                self._finish(error)
            try:
                for facts, _ in self._batch:
                    self._stage(facts)
                return
            except Exception as again:
                error = again

    def _explain(self, error: Exception) -> str:
        return "the disk is full; free some space" if self.reserve.free_bytes() < STEP_BYTES else str(error)

    def _finish(self, error: Exception | None) -> None:
        batch, self._batch = self._batch, []
        for _, durable in batch:
            if durable.cancelled():
                continue
            if error:
                durable.set_exception(LedgerError(f"the ledger cannot be written: {self._explain(error)}"))
            else:
                durable.set_result(None)
