"""The ledger's storage, and the query tables as a function of the events.

Each package declares its own in a module `tables`: `TABLES`, `INDEXES`, and `EFFECTS`, which are statements by event
type. Their parameters are the event's `data`, and its `seq`, `time`, `actor`, `run` and `version`. The writer and
the verifier both call `apply`, so a table can always be rebuilt and compared.
"""

import json
import sqlite3
from collections.abc import Mapping
from hashlib import sha256
from importlib import import_module
from typing import Any

from appliance import kinds
from appliance.errors import Failure
from appliance.ledger import merkle, texts

FORMAT = 3
"""Raised whenever older code could misread a home, or would drop what it does not know."""
OLDEST_FORMAT = 2

STORAGE = """
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, type TEXT NOT NULL, run TEXT, subject TEXT, line BLOB NOT NULL);
CREATE INDEX events_by_run ON events (run) WHERE run IS NOT NULL;
CREATE INDEX events_by_subject ON events (subject) WHERE subject IS NOT NULL;
CREATE TABLE head (checkpoint TEXT NOT NULL, peaks BLOB NOT NULL);
CREATE TABLE blobs (digest TEXT PRIMARY KEY, chunks BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE chunks (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
"""
STORED = ("events", "head", "blobs", "chunks", "texts")
TEXTS_COLUMNS = "seq INTEGER PRIMARY KEY, work TEXT, content BLOB NOT NULL"

SHARED_PACKAGES = ("ledger", "gateway", "launch", "turns", "grading", "skills", "work", "dashboard")
_MODULES = [*(import_module(f"appliance.{package}.tables") for package in SHARED_PACKAGES), *kinds.modules("tables")]


def _all_effects() -> dict[str, list[str]]:
    effects: dict[str, list[str]] = {}
    for module in _MODULES:
        for event_type, statements in module.EFFECTS.items():
            effects.setdefault(event_type, []).extend(filter(str.strip, statements.split(";")))
    return effects


TABLES: dict[str, str] = {name: columns for module in _MODULES for name, columns in module.TABLES.items()}
INDEXES = "".join(module.INDEXES for module in _MODULES)
EFFECTS = _all_effects()
QUERY_TABLES = "".join(f"CREATE TABLE {name} ({columns});" for name, columns in TABLES.items())
SHAPE = sha256(json.dumps([TABLES, INDEXES, EFFECTS], sort_keys=True).encode()).hexdigest()


class _Parameters(dict[str, Any]):
    """Lists and mappings reach SQL as JSON text. A field that an earlier version of the event lacked is NULL."""

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        return json.dumps(value) if isinstance(value, list | tuple | dict) else value


def apply(database: sqlite3.Connection, event: Mapping[str, Any]) -> None:
    """Change the query tables as this event does. Its `data` has its texts, if they are at hand."""
    for name, digest in event["blobs"].items():
        work = event["run"] or event["actor"].partition("/")[0]
        use = (event["seq"], name, event["data"].get("id"), event["time"], digest, work)
        database.execute("INSERT INTO blob_uses VALUES (?, ?, ?, ?, ?, ?)", use)
    if statements := EFFECTS.get(event["type"]):
        parameters = _Parameters(event["data"], version=event.get("version", 1))
        parameters.update(seq=event["seq"], time=event["time"], actor=event["actor"], run=event["run"])
        for statement in statements:
            database.execute(statement, parameters)


def index_columns(event: Mapping[str, Any]) -> tuple[int, str, str | None, str | None]:
    """Return what the `events` table keeps beside each line, to find it by."""
    return event["seq"], event["type"], event["run"], event["data"].get("id")


def _has_table(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", (name,)).fetchall())


def is_current(database: sqlite3.Connection) -> bool:
    return _has_table(database, "shape") and database.execute("SELECT digest FROM shape").fetchall() == [(SHAPE,)]


def rebuild(database: sqlite3.Connection, *, in_place: bool) -> None:
    """Make the query tables from the events, within the caller's transaction.

    Unless `in_place`, the tables are temporary ones that hide the stored ones.
    Raises: Failure, if the events are not those of the last checkpoint, or the tables cannot take one.
    """
    _create_tables(database, in_place=in_place)
    tree = merkle.Tree()
    problem = None
    for seq, line, content in database.execute(f"SELECT seq, line, content FROM {texts.EVENTS} ORDER BY seq"):
        tree.add(merkle.leaf_hash(line))
        try:
            apply(database, texts.decode(line, content))
        except (ValueError, TypeError, KeyError, AttributeError, sqlite3.IntegrityError, sqlite3.ProgrammingError):
            problem = problem or seq
    signed_peaks = b"".join(peaks for (peaks,) in database.execute("SELECT peaks FROM head"))
    is_intact = b"".join(tree.peaks) == signed_peaks
    if problem and is_intact:
        raise Failure(f"this version cannot make the ledger's tables from event {problem}, though it is intact")
    if problem:
        raise Failure(f"the ledger's tables cannot be made: event {problem} is damaged")
    if in_place and not is_intact:
        raise Failure("the ledger was not upgraded: its events were changed; see `appliance audit verify`")


def _create_tables(database: sqlite3.Connection, *, in_place: bool) -> None:
    place = "main" if in_place else "temp"
    if in_place:
        for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            if name not in STORED and not name.startswith("sqlite_"):
                database.execute(f'DROP TABLE "{name}"')
    if not _has_table(database, "texts"):  # format 2 had none
        database.execute(f"CREATE TABLE {place}.texts ({TEXTS_COLUMNS})")
        database.execute("CREATE INDEX texts_by_work ON texts (work)")
    for name, columns in (TABLES | {"shape": "digest TEXT"}).items():
        database.execute(f"CREATE TABLE {place}.{name} ({columns})")
    for statement in INDEXES.split(";"):
        database.execute(statement)
    database.execute("INSERT INTO shape VALUES (?)", (SHAPE,))
