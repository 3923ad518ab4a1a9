"""Offline verification, in memory that does not grow with the ledger.

1. Events are numbered from 1 with no gap, and each names the hash of the one before. This locates damage.
2. Each checkpoint is signed by the log's key of that time. The last is the trusted key, or descends from it.
3. The first N events hash to the root of each checkpoint of size N. This proves that there is none.
4. Every blob and text that has not been purged on the record is present and has its digest.
5. The query tables are what the events make them.
6. Each Revision follows the one before, and its approvers signed it.

Steps 1 to 3 need no query table. So an event that the tables cannot take is never mistaken for one that was changed.
"""

import hashlib
import json
import re
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from appliance.errors import BadInput, Failure
from appliance.ledger import export, merkle, revisions, schema, texts
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.reader import Reader
from appliance.ledger.signers import CHANGES, Signer, Untrusted, split_notes

MAX_LINE = 16 << 20
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)

Entry = tuple[bytes, tuple[Any, ...] | None]
"""An event's line, and the columns that it is indexed by if it came from a database."""
ReadTexts = Callable[[int, str], bytes | None]
"""Finds an event's texts, by its number and their digest."""
MISFILED_TEXTS = "SELECT seq FROM texts LEFT JOIN events USING (seq) WHERE work IS NOT run"


class Tampered(Exception):
    def __init__(self, problem: str, seq: int | None = None) -> None:
        super().__init__(problem)
        self.seq = seq


class TablesDiffer(Exception):
    pass


@dataclass
class Report:
    ok: bool = True
    cause: Literal["tampered", "tables", "unreadable"] | None = None
    """Why verification failed. With `tables`, every event is as it was signed."""
    problem: str | None = None
    seq: int | None = None
    """Where the problem is, if it is in the events."""
    events: int = 0
    unsigned: int = 0
    blobs: int = 0
    revisions: int = 0
    origin: str | None = None
    warnings: list[str] = field(default_factory=list)


def verify_home(ledger: Reader, key: str | None = None, since: str | None = None) -> Report:
    def read_texts(seq: int, _digest: str) -> bytes | None:
        content: bytes | None = ledger.value("SELECT CAST(content AS BLOB) FROM texts WHERE seq = ?", seq)
        return content

    def check(replay: Replay) -> None:
        rows = ledger.database.execute("SELECT line, seq, type, run, subject FROM events ORDER BY seq")
        _check_events(replay, ((row[0], row[1:]) for row in rows), ledger.checkpoint(), key, since)
        replay.check_texts()
        if seq := ledger.value(MISFILED_TEXTS):
            raise Tampered(f"the texts of event {seq} are filed under other work, where a purge would miss them", seq)
        replay.check_blobs(ledger.blob)
        replay.check_tables(ledger.database)

    return _run(check, read_texts)


def verify_export(folder: Path, key: str | None = None, since: str | None = None) -> Report:
    if not (folder / export.EVENTS).is_file():
        raise BadInput(f"{folder} has no {export.EVENTS}; give a folder that `appliance audit export` wrote")

    def read(part: str, digest: str) -> bytes | None:
        path = folder / part / digest
        return path.read_bytes() if _is_digest(digest) and path.is_file() else None

    def check(replay: Replay) -> None:
        with (folder / export.EVENTS).open("rb") as file:
            entries = ((line.removesuffix(b"\n"), None) for line in iter(lambda: file.readline(MAX_LINE), b""))
            _check_events(replay, entries, (folder / export.CHECKPOINT).read_text("utf-8-sig"), key, since)
        if (folder / export.TEXTS).is_dir():
            replay.check_texts()
        elif count := len(replay.missing_texts()):
            replay.report.warnings.append(f"the prompts and other texts of {count} events are not in this export")
        if (folder / export.BLOBS).is_dir():
            replay.check_blobs(lambda digest: read(export.BLOBS, digest))
        elif count := replay.tables.execute("SELECT count(DISTINCT digest) FROM blob_uses").fetchone()[0]:
            replay.report.warnings.append(f"{count} blobs were not checked: this export was made without --bodies")

    return _run(check, lambda _, digest: read(export.TEXTS, digest))


def _is_digest(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def _run(check: Callable[["Replay"], None], read_texts: ReadTexts) -> Report:
    with closing(sqlite3.connect("")) as tables:  # a temporary database, which spills to disk
        replay = Replay(tables, read_texts)
        report = replay.report
        try:
            check(replay)
        except Tampered as tampered:
            report.cause = "tampered"
            report.problem = str(tampered)
            report.seq = tampered.seq
        except TablesDiffer as difference:
            report.cause = "tables"
            report.problem = f"the events are intact, but {difference}"
        except (OSError, ValueError, TypeError, KeyError, sqlite3.Error) as error:
            report.cause = "unreadable"
            report.problem = f"the ledger cannot be read: {error}"
    report.ok = report.cause is None
    return report


class Replay:
    """Goes through the events in order, and makes the query tables again."""

    def __init__(self, tables: sqlite3.Connection, read_texts: ReadTexts) -> None:
        self.report = Report()
        self.tables = tables
        self.tree = merkle.Tree()
        self.signer = Signer("", ())
        self.unusable: str | None = None
        """Says which is the first event that the tables could not take."""
        self.unchecked_revision: int | None = None
        self._read_texts = read_texts
        self._previous: str | None = None
        self._changed_texts: int | None = None
        tables.executescript(f"{schema.QUERY_TABLES} CREATE TABLE absent (seq INTEGER PRIMARY KEY, run TEXT)")

    def take(self, line: bytes, columns: tuple[Any, ...] | None) -> None:
        seq = self.tree.size + 1
        try:
            event = json.loads(line)
            self._check_link(event, seq, columns)
            self._follow_signer(event, seq)
            if event["type"] == revisions.ACTIVATED:
                self._check_revision(event)
            self._apply(self._with_texts(event, line))
        except Untrusted as problem:
            raise Tampered(f"event {seq} {problem}", seq) from None
        except MALFORMED:
            raise Tampered(f"event {seq} is damaged", seq) from None
        leaf = merkle.leaf_hash(line)
        self.tree.add(leaf)
        self._previous = leaf.hex()

    def _check_link(self, event: dict[str, Any], seq: int, columns: tuple[Any, ...] | None) -> None:
        # 1.
        if event["seq"] != seq:
            raise Tampered(f"event {seq} is missing or out of order: event {event['seq']} is in its place", seq)
        if event["prev"] != self._previous:
            raise Tampered(f"event {seq - 1} was changed, or the link to it in event {seq} was", seq - 1)
        if columns and columns != schema.index_columns(event):
            raise Tampered(f"event {seq} does not match its entry in the index", seq)

    def _follow_signer(self, event: dict[str, Any], seq: int) -> None:
        data = event["data"]
        if (seq == 1 or event["type"] in ("ledger.upgraded", "ledger.restored")) and data["format"] > schema.FORMAT:
            raise Failure(f"this log has format {data['format']}; upgrade the appliance to read it")
        if seq == 1:
            self.signer = Signer.first(data)
        elif event["type"] in CHANGES:
            self.signer = self.signer.after(event, self.tree)

    def _check_revision(self, event: dict[str, Any]) -> None:
        # 6.
        try:
            revisions.check(self.tables, event["run"], event["data"])
            self.report.revisions += 1
        except (ValueError, sqlite3.Error) as problem:
            if not self.unusable and not isinstance(problem, sqlite3.Error):
                raise Untrusted(f"activates a Revision that is not approved: {problem}") from None
            self.unchecked_revision = self.unchecked_revision or event["seq"]

    def _with_texts(self, event: dict[str, Any], line: bytes) -> dict[str, Any]:
        if "texts" not in event:
            return event
        content = self._read_texts(event["seq"], event["texts"])
        if content is None:
            self.tables.execute("INSERT INTO absent VALUES (?, ?)", (event["seq"], str(event["run"])))
        elif hashlib.sha256(content).hexdigest() == event["texts"]:
            return texts.decode(line, content)
        else:
            self._changed_texts = self._changed_texts or event["seq"]
        return event

    def _apply(self, event: dict[str, Any]) -> None:
        try:
            schema.apply(self.tables, event)
        except (*MALFORMED, sqlite3.Error) as error:
            self.unusable = self.unusable or f"this version cannot make its tables from event {event['seq']} ({error})"

    def missing_texts(self) -> list[int]:
        """Return the events whose texts were not found, and were not purged either."""
        query = """SELECT seq FROM absent LEFT JOIN settings ON name = 'erased/' || run
            WHERE seq > CAST(ifnull(value, 0) AS INTEGER) ORDER BY seq"""
        return [seq for (seq,) in self.tables.execute(query)]

    def check_texts(self) -> None:
        # 4.
        if seq := self._changed_texts:
            raise Tampered(f"the texts of event {seq} were changed", seq)
        if missing := self.missing_texts():
            raise Tampered(f"the texts of event {missing[0]} are missing", missing[0])

    def check_blobs(self, read: Callable[[str], bytes | None]) -> None:
        # 4.
        for (digest,) in self.tables.execute("SELECT DISTINCT digest FROM blob_uses"):
            try:
                content = read(digest) if _is_digest(digest) else None
            except (zlib.error, struct.error):
                raise Tampered(f"blob {digest} was changed") from None
            if content is None or hashlib.sha256(content).hexdigest() != digest:
                raise Tampered(f"blob {digest} {'is missing' if content is None else 'was changed'}")
            self.report.blobs += 1

    def check_tables(self, stored: sqlite3.Connection) -> None:
        # 5.
        if self.unusable:
            raise TablesDiffer(self.unusable)
        for name in schema.TABLES:
            width = len(self.tables.execute(f"SELECT * FROM {name}").description)
            query = f"SELECT * FROM {name} ORDER BY {', '.join(str(column + 1) for column in range(width))}"
            try:
                for wanted, found in zip_longest(self.tables.execute(query), stored.execute(query)):
                    if wanted != found:
                        raise TablesDiffer(f"the table {name} differs from the events at {(wanted or found)[0]}")
            except sqlite3.OperationalError as error:
                raise TablesDiffer(f"the table {name} cannot be read: {error}") from None


def _check_events(replay: Replay, entries: Iterable[Entry], note: str, key: str | None, since: str | None) -> None:
    notes = [("the checkpoint", note)]
    notes += [("the earlier checkpoint", text) for text in ([] if since is None else split_notes(since))]
    claims = [Checkpoint.claimed(text) for _, text in notes]
    sizes = {claim.size for claim in claims}
    tree = replay.tree
    states: dict[int, tuple[bytes, Signer]] = {}
    for line, columns in entries:
        replay.take(line, columns)
        if tree.size in sizes:
            states[tree.size] = tree.root(), replay.signer

    for (name, text), claim in zip(notes, claims, strict=True):
        if (at := replay.signer.restored_at) and claim.origin != replay.signer.origin and claim.size >= at:
            raise Tampered(
                f"event {at} restored a backup that lacks events up to {claim.size}, which {name} covers", at
            )
        if claim.size not in states:
            raise Tampered(f"the log ends at event {tree.size}, but {name} covers {claim.size}", tree.size + 1)
        root, signer = states[claim.size]
        # 2.
        try:
            signer.check(text)
        except Untrusted as problem:
            raise Tampered(f"{name} {problem}") from None
        if text is note and key is not None and not signer.descends_from(key):
            hint = f"; event {signer.rekeyed_at} restored it under a new key" if signer.rekeyed_at else ""
            raise Tampered(f"the log was not signed by the key that was given, nor by one that it endorsed{hint}")
        # 3.
        if root != claim.root:
            raise Tampered(f"{name} does not match: event {claim.size} was changed, or all up to it", claim.size)

    _summarize(replay, claims[0], has_key=key is not None)
    if seq := replay.unchecked_revision:
        raise TablesDiffer(f"the Revision in event {seq} could not be checked: {replay.unusable}")


def _summarize(replay: Replay, checkpoint: Checkpoint, *, has_key: bool) -> None:
    report = replay.report
    signer = replay.signer
    report.origin = checkpoint.origin
    report.events = replay.tree.size
    report.unsigned = replay.tree.size - checkpoint.size
    if not has_key:
        report.warnings.append("the key came with the log, so this shows consistency only; give --key to show origin")
    if signer.restored_at:
        warning = f"event {signer.restored_at} restored this log from a backup"
        if signer.rekeyed_at == signer.restored_at:
            warning += ", under a key that the one before did not endorse"
        report.warnings.append(warning)
    if report.unsigned:
        report.warnings.append(f"the last {report.unsigned} events are unsigned: anyone could have written them")
    if replay.unusable:
        report.warnings.append(replay.unusable)
