"""Offline verification, in memory that does not grow with the ledger.

1. Events are numbered from 1 with no gap, and each names the hash of the one before. This locates damage.
2. Each checkpoint is signed by the log's key of that time. The last is the trusted key, or descends from it.
3. The first N events hash to the root of each checkpoint of size N. This proves that there is none.
4. Every blob that has not been purged on the record is present and has its digest.
5. The query tables are what the events make them.
6. Each Revision follows the one before, and its approvers signed it.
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
from typing import Any

from appliance.errors import BadInput, Failure
from appliance.ledger import export, merkle, revisions, tables
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.reader import Reader
from appliance.ledger.signers import CHANGES, Signer, Untrusted, split_notes

MAX_LINE = 16 << 20
Entry = tuple[bytes, tuple[Any, ...] | None]
"""An event's line, and the columns that it is indexed by if it came from a database."""


class Tampered(Exception):
    def __init__(self, problem: str, seq: int | None = None) -> None:
        super().__init__(problem)
        self.seq = seq


@dataclass
class Report:
    ok: bool = True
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
    def check(report: Report, rebuilt: sqlite3.Connection) -> None:
        rows = ledger.database.execute("SELECT line, seq, type, run, subject FROM events ORDER BY seq")
        entries = ((row[0], row[1:]) for row in rows)
        _check_events(report, rebuilt, entries, ledger.checkpoint(), key, since)
        _check_blobs(report, rebuilt, ledger.blob)
        _check_tables(rebuilt, ledger.database)

    return _run(check)


def verify_export(folder: Path, key: str | None = None, since: str | None = None) -> Report:
    if not (folder / export.EVENTS).is_file():
        raise BadInput(f"{folder} has no {export.EVENTS}; give a folder that `appliance audit export` wrote")

    def read_blob(digest: str) -> bytes | None:
        path = folder / export.BLOBS / digest
        return path.read_bytes() if path.is_file() else None

    def check(report: Report, rebuilt: sqlite3.Connection) -> None:
        with (folder / export.EVENTS).open("rb") as file:
            entries = ((line.removesuffix(b"\n"), None) for line in iter(lambda: file.readline(MAX_LINE), b""))
            note = (folder / export.CHECKPOINT).read_text("utf-8-sig")
            _check_events(report, rebuilt, entries, note, key, since)
        if (folder / export.BLOBS).is_dir():
            _check_blobs(report, rebuilt, read_blob)
        elif count := rebuilt.execute("SELECT count(DISTINCT digest) FROM blob_uses").fetchone()[0]:
            report.warnings.append(f"{count} blobs were not checked: this export was made without --bodies")

    return _run(check)


def _run(check: Callable[[Report, sqlite3.Connection], None]) -> Report:
    report = Report()
    with closing(sqlite3.connect("")) as rebuilt:  # a temporary database, which spills to disk
        rebuilt.executescript(tables.QUERY_TABLES)
        try:
            check(report, rebuilt)
        except Tampered as tampered:
            report.ok, report.problem, report.seq = False, str(tampered), tampered.seq
        except (OSError, ValueError, TypeError, KeyError, sqlite3.Error) as error:
            report.ok, report.problem = False, f"the ledger cannot be read: {error}"
    return report


def _check_events(
    report: Report, rebuilt: sqlite3.Connection, entries: Iterable[Entry], note: str, key: str | None, since: str | None
) -> None:
    notes = [("the checkpoint", note)]
    notes += [("the earlier checkpoint", text) for text in ([] if since is None else split_notes(since))]
    claims = [Checkpoint.claimed(text) for _, text in notes]
    sizes = {claim.size for claim in claims}
    tree, previous, signer = merkle.Tree(), None, Signer("", ())
    states: dict[int, tuple[bytes, Signer]] = {}
    for seq, (line, columns) in enumerate(entries, 1):
        # 1.
        signer = _replay(rebuilt, tree, line, columns, previous, signer)
        leaf = merkle.leaf_hash(line)
        tree.add(leaf)
        previous = leaf.hex()
        if seq in sizes:
            states[seq] = tree.root(), signer

    for (name, text), claim in zip(notes, claims, strict=True):
        if (at := signer.restored_at) and claim.origin != signer.origin and claim.size >= at:
            raise Tampered(
                f"event {at} restored a backup that lacks events up to {claim.size}, which {name} covers", at
            )
        if claim.size not in states:
            raise Tampered(f"the log ends at event {tree.size}, but {name} covers {claim.size}", tree.size + 1)
        root, then = states[claim.size]
        # 2.
        try:
            then.check(text)
        except Untrusted as problem:
            raise Tampered(f"{name} {problem}") from None
        if text is note and key is not None and not then.descends_from(key):
            hint = f"; event {then.rekeyed_at} restored it under a new key" * bool(then.rekeyed_at)
            raise Tampered(f"the log was not signed by the key that was given, nor by one that it endorsed{hint}")
        # 3.
        if root != claim.root:
            raise Tampered(f"{name} does not match: event {claim.size} was changed, or all up to it", claim.size)

    report.origin, report.events, report.unsigned = claims[0].origin, tree.size, tree.size - claims[0].size
    [(report.revisions,)] = rebuilt.execute("SELECT count(*) FROM swarm_events WHERE type = ?", (revisions.ACTIVATED,))
    if key is None:
        report.warnings.append("the key came with the log, so this shows consistency only; give --key to show origin")
    if signer.restored_at:
        unendorsed = ", under a key that the one before did not endorse" * (signer.rekeyed_at == signer.restored_at)
        report.warnings.append(f"event {signer.restored_at} restored this log from a backup{unendorsed}")
    if report.unsigned:
        report.warnings.append(f"the last {report.unsigned} events are unsigned: anyone could have written them")


def _replay(
    rebuilt: sqlite3.Connection,
    tree: merkle.Tree,
    line: bytes,
    columns: tuple[Any, ...] | None,
    previous: str | None,
    signer: Signer,
) -> Signer:
    """Apply the event that follows `tree`, and return who signs from then on."""
    seq = tree.size + 1
    try:
        event = json.loads(line)
        data = event["data"]
        if event["seq"] != seq:
            raise Tampered(f"event {seq} is missing or out of order: event {event['seq']} is in its place", seq)
        if event["prev"] != previous:
            raise Tampered(f"event {seq - 1} was changed, or the link to it in event {seq} was", seq - 1)
        if columns and columns != tables.index_columns(event):
            raise Tampered(f"event {seq} does not match its entry in the index", seq)
        if (seq == 1 or event["type"] in ("ledger.upgraded", "ledger.restored")) and data["format"] > tables.FORMAT:
            raise Failure(f"this log has format {data['format']}; upgrade the appliance to read it")
        if seq == 1:
            signer = Signer.first(data)
        elif event["type"] in CHANGES:
            signer = signer.after(event, tree)
        elif event["type"] == revisions.ACTIVATED:
            _check_revision(rebuilt, event)
        tables.apply(rebuilt, event)
    except Untrusted as problem:
        raise Tampered(f"event {seq} {problem}", seq) from None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError, sqlite3.Error):
        raise Tampered(f"event {seq} is damaged", seq) from None
    return signer


def _check_revision(rebuilt: sqlite3.Connection, event: dict[str, Any]) -> None:
    # 6.
    try:
        revisions.check(rebuilt, event["run"], event["data"])
    except ValueError as problem:
        raise Untrusted(f"activates a Revision that is not approved: {problem}") from None


def _check_blobs(report: Report, rebuilt: sqlite3.Connection, read: Callable[[str], bytes | None]) -> None:
    # 4.
    for (digest,) in rebuilt.execute("SELECT DISTINCT digest FROM blob_uses"):
        try:
            content = read(digest) if re.fullmatch("[0-9a-f]{64}", digest) else None
        except (zlib.error, struct.error):
            raise Tampered(f"blob {digest} was changed") from None
        if content is None or hashlib.sha256(content).hexdigest() != digest:
            raise Tampered(f"blob {digest} {'is missing' if content is None else 'was changed'}")
        report.blobs += 1


def _check_tables(rebuilt: sqlite3.Connection, stored: sqlite3.Connection) -> None:
    # 5.
    for name in tables.TABLES:
        width = len(rebuilt.execute(f"SELECT * FROM {name}").description)
        query = f"SELECT * FROM {name} ORDER BY {', '.join(str(column + 1) for column in range(width))}"
        for wanted, found in zip_longest(rebuilt.execute(query), stored.execute(query)):
            if wanted != found:
                raise Tampered(f"the table {name} differs from the events at {(wanted or found)[0]}")
