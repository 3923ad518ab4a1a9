"""Appending. Every transaction carries a new signed checkpoint, so nothing acknowledged is unsigned."""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from appliance.errors import Failure
from appliance.ids import new_id
from appliance.ledger import blobs, events, keys, merkle, schema, texts
from appliance.ledger.blobs import Kept
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.disk import LOG_BYTES, Disk
from appliance.ledger.events import Event
from appliance.ledger.reader import DATABASE, Reader, check_format
from appliance.ledger.reserve import STEP_BYTES, Reserve
from appliance.ledger.storing import Storage

DISK_FULL = "the disk is full, so work is paused until there is room; `appliance gc --dry-run` shows what can go"
PRAGMAS = f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = {LOG_BYTES}"""
WAITS_LEFT_TO_DISK = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0"
EMPTYING_TRIES = 20
OUT_OF_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE")
Blobs = Mapping[str, bytes | Kept]
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class LedgerError(Failure):
    """Nothing was recorded, so the thing must not be done."""

    status = 503


@dataclass(frozen=True)
class Fact:
    """An event, with who caused it and the piece of work that it is part of."""

    event: Event
    actor: str
    run: str | None = None
    blobs: Blobs = field(default_factory=dict)
    """Pass one that may be large through `Ledger.keep` first."""


Mutation = Callable[[sqlite3.Connection], None]
"""A write to the database. It is repeated, with the same result, if another write rolls its transaction back."""


@dataclass(frozen=True)
class Commit:
    """A transaction that is written but not yet synced to the disk."""

    synced: Future[None]
    waiters: list[asyncio.Future[None]]
    size: int
    checkpoint: str


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _data_of(event: Event) -> dict[str, Any]:
    if events.MODELS.get(getattr(event, "TYPE", "")) is not type(event):
        raise TypeError(f"{event!r:.100} is not an event of a known type")
    return event.model_dump(mode="json", by_alias=True)


def _when_done(work: Future[None], callback: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    work.add_done_callback(lambda _: loop.call_soon_threadsafe(callback))


class Ledger(Reader):
    key: Ed25519PrivateKey
    committed: int
    _tree: merkle.Tree
    _previous: str | None

    def __init__(self, folder: Path, key_folder: Path, *, restorer: str | None = None) -> None:
        """With a `restorer`, this is a copy: it goes on under a new origin, and a new key if its own is missing."""
        folder.mkdir(0o700, exist_ok=True)
        self.folder = folder
        self._key_folder = key_folder
        self.reserve = Reserve(folder / "reserve")
        if self.reserve.free_bytes() < STEP_BYTES:
            self.reserve.spend()
        super().__init__(sqlite3.connect(folder / DATABASE, isolation_level=None))
        self.write_error: str | None = None
        """Why a commit failed, if one has since the start."""
        self.keeps_bodies = True
        """Whether blobs are stored. If not, an event records only their digests."""
        self._batch: list[tuple[Mutation, asyncio.Future[None]]] = []
        self._syncing: Commit | None = None
        self._is_copying = False
        self._is_broken = False
        self._storage = Storage(folder, self.database, self._mutate)
        self._grown = asyncio.Event()
        try:
            self.database.executescript(PRAGMAS)
            self._open(check_format(self.database, folder / DATABASE), restorer)
            self.database.executescript(WAITS_LEFT_TO_DISK)
            self._disk = Disk(folder / DATABASE)
        except BaseException as error:
            self.database.close()
            if isinstance(error, sqlite3.Error):
                raise Failure(f"cannot open {folder / DATABASE}: {self._explain(error)}") from None
            raise
        self.committed = self._tree.size
        self._note = self._durable_note = self._head()
        self.has_room()

    def append(self, *facts: Fact) -> asyncio.Future[None]:
        """Record `facts` together or not at all.

        Queries see them at once, so a check followed by an append cannot be raced. Await the result
        before acting on them: appends made while the disk is busy with one commit share the next.
        """
        return self._mutate(partial(self._add_events, facts, timestamp()))

    async def keep(self, content: bytes) -> bytes | Kept:
        """Get a body ready for `Fact.blobs`, so that recording it takes no time. A small one is returned as it is."""
        if not self.keeps_bodies:
            return content if len(content) <= blobs.QUICK_BYTES else await self._storage.digest_only(content)
        return content if blobs.is_quick_to_store(self.database, content) else await self._storage.keep(content)

    async def keep_all(self, contents: Blobs) -> Blobs:
        if sum(map(len, contents.values())) <= blobs.QUICK_BYTES:
            return dict(contents)
        prepare = self._storage.keep if self.keeps_bodies else self._storage.digest_only
        return {name: body if isinstance(body, Kept) else await prepare(body) for name, body in contents.items()}

    async def settled(self) -> None:
        """Wait until other processes can read all that has been appended."""
        if self._batch:
            await self.append()

    def checkpoint(self) -> str:
        """Return the last one that is on the disk. A later one could be lost, and would then look like a fork."""
        return self._durable_note

    def rotate_key(self, actor: str) -> None:
        """Replace the signing key.

        The old key endorses the new one in the log, so whoever trusts either can verify all of it.
        """
        self._flush()
        successor = keys.create(self._key_folder / keys.NEXT)
        public = keys.to_pem(successor.public_key())
        endorsement = self.key.sign(keys.handover(self._previous, public)).hex()
        try:
            rotated = Fact(events.KeyRotated(key=public, endorsement=endorsement), actor)
            self._stage(partial(self._add_events, [rotated], timestamp()))
            self.key = successor
            self._sign_and_commit()
            self._disk.sync().result()
            self.committed = self._tree.size
            self._durable_note = self._note
        except (sqlite3.Error, OSError) as error:
            self.database.rollback()
            raise LedgerError(f"the key was not rotated: {error}") from None
        finally:
            self.key = keys.signing_key(self._key_folder, self.public_key())
            self._load_head()

    async def grown(self) -> None:
        """Wait for the next commit."""
        await self._grown.wait()

    def has_room(self) -> bool:
        """Return whether the disk has room for new work. Without it, work in progress is still recorded."""
        return self.reserve.has_room()

    async def sweep(self) -> None:
        """Delete the bodies and texts that have been purged, from the write-ahead log too."""
        await self._storage.sweep()
        for _ in range(EMPTYING_TRIES):
            with suppress(sqlite3.Error):  # in a thread first, so that `_empty_log` blocks only briefly
                await asyncio.wrap_future(self._disk.copy_log())
            if self._empty_log():
                return
            await asyncio.sleep(0.05)

    def _empty_log(self) -> bool:
        """Truncate the write-ahead log. Return False while another process is reading from it."""
        self._flush()
        self.database.execute("PRAGMA busy_timeout = 0")
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.database.execute("PRAGMA busy_timeout = 5000")

    def close(self) -> None:
        self._flush()
        self._disk.close()
        self.database.close()

    def _mutate(self, mutation: Mutation) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        durable = loop.create_future()
        if not self._batch:
            loop.call_soon(self._commit)
        self._batch.append((mutation, durable))
        try:
            self._stage(mutation)
        except Exception as error:
            self._recover(error, culprit=durable)
        return durable

    def _open(self, found: int, restorer: str | None) -> None:
        """Create, restore or upgrade the ledger in one transaction, so that a crash leaves it as it was."""
        is_current = found == schema.FORMAT and schema.is_current(self.database)
        if not is_current:
            storage = "" if found else schema.STORAGE
            self.database.executescript(f"BEGIN; {storage} PRAGMA user_version = {schema.FORMAT};")
            schema.rebuild(self.database, in_place=True)
        named = self.public_key() if found else None
        self.key = keys.signing_key(self._key_folder, named, or_new=bool(restorer or not found))
        origin = f"sandbox-appliance/{new_id('log', 8)}"
        created = events.LedgerCreated(format=schema.FORMAT, origin=origin, key=keys.to_pem(self.key.public_key()))
        facts = []
        if named is None:
            self._origin = origin
            self._tree = merkle.Tree()
            self._previous = None
            facts.append(Fact(created, "appliance"))
        else:
            self._load_head(keys.from_pem(named))
            if restorer:
                self._origin = origin
                facts.append(Fact(events.LedgerRestored(**dict(created), checkpoint=self._head()), restorer))
            if not is_current:
                facts.append(Fact(events.LedgerUpgraded(format=schema.FORMAT, earlier_format=found), "appliance"))
        if facts:
            self._stage(partial(self._add_events, facts, timestamp()))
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
        self._origin = signed.origin
        self._previous = merkle.leaf_hash(line).hex()

    def _stage(self, mutation: Mutation) -> None:
        if self._is_broken:
            raise OSError(f"{self.write_error}; restart the appliance")
        if not self.database.in_transaction:
            self.database.execute("BEGIN")
        mutation(self.database)

    def _add_events(self, facts: Sequence[Fact], time: str, database: sqlite3.Connection) -> None:
        for fact in facts:
            data = _data_of(fact.event)
            public, content = texts.split(data, fact.event.text_paths())
            event = {
                "seq": self._tree.size + 1,
                "time": time,
                "type": fact.event.TYPE,
                "version": fact.event.VERSION,
                "actor": fact.actor,
                "run": fact.run,
                "data": public,
                **self._storage.store_all(fact.blobs, keep_bodies=self.keeps_bodies),
                "prev": self._previous,
            }
            if content:
                event["texts"] = blobs.sha256(content)
                database.execute("INSERT INTO texts VALUES (?, ?, ?)", (event["seq"], fact.run, content))
            line = _encode(event).encode()
            database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (*schema.index_columns(event), line))
            schema.apply(database, event | {"data": data})
            leaf = merkle.leaf_hash(line)
            self._tree.add(leaf)
            self._previous = leaf.hex()

    def _sign_and_commit(self) -> None:
        note = Checkpoint(self._origin, self._tree.size, self._tree.root()).sign(self.key)
        self.database.execute(
            "REPLACE INTO head (rowid, checkpoint, peaks) VALUES (1, ?, ?)", (note, b"".join(self._tree.peaks))
        )
        self.database.execute("COMMIT")
        self._note = note

    def _commit(self) -> None:
        """Commit the batch. If the disk is busy, this is called again when it is done."""
        if self._syncing or self._is_copying:
            return
        if commit := self._write_batch():
            _when_done(commit.synced, partial(self._on_synced, commit))

    def _write_batch(self) -> Commit | None:
        while self._batch:
            try:
                self._sign_and_commit()
            except sqlite3.Error as error:
                self._recover(error, culprit=None)
                continue
            waiters = [durable for _, durable in self._batch]
            self._batch = []
            self._syncing = Commit(self._disk.sync(), waiters, self._tree.size, self._note)
            return self._syncing
        return None

    def _on_synced(self, commit: Commit) -> None:
        if commit is not self._syncing:  # `_flush` has acknowledged it
            return
        self._acknowledge(commit)
        if self._disk.is_log_long:
            self._is_copying = True
            _when_done(self._disk.copy_log(), self._on_copied)
        self._commit()

    def _on_copied(self) -> None:
        self._is_copying = False
        if self._batch:  # its transaction began before the copy ended, and would not start the log again
            self._restage()
        self._commit()

    def _acknowledge(self, commit: Commit) -> None:
        """Wake a commit's waiters. After a failed sync the kernel may have dropped the data, so no more is written."""
        error = commit.synced.exception()
        self._syncing = None
        if error:
            self.write_error = self._explain(error)
            self._is_broken = True
            self._restage()
        else:
            self.committed = commit.size
            self._durable_note = commit.checkpoint
            self._grown.set()
            self._grown = asyncio.Event()
        self._finish(commit.waiters, error)

    def _flush(self) -> None:
        """Make all that has been appended durable, waiting here for the disk."""
        while commit := self._syncing or self._write_batch():
            self._acknowledge(commit)

    def _restage(self) -> None:
        self.database.rollback()
        self._load_head()
        try:
            for mutation, _ in self._batch:
                self._stage(mutation)
        except Exception as error:
            self._recover(error, culprit=None)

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
                self._finish([durable for _, durable in self._batch], error)
                self._batch = []
            try:
                for mutation, _ in self._batch:
                    self._stage(mutation)
                return
            except Exception as again:
                error = again

    def _explain(self, error: BaseException) -> str:
        return "the disk is full; free some space" if self.reserve.free_bytes() < STEP_BYTES else str(error)

    def _finish(self, waiters: list[asyncio.Future[None]], error: BaseException | None) -> None:
        for durable in waiters:
            if durable.cancelled():
                continue
            if error:
                durable.set_exception(LedgerError(f"the ledger cannot be written: {self._explain(error)}"))
            else:
                durable.set_result(None)
