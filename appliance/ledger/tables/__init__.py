"""The ledger's storage, and the query tables as a function of the events.

The writer and the verifier both call `apply`, so a table can always be rebuilt and compared.
"""

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

from appliance.ledger.tables import core, dashboard, skills, swarms, upkeep

FORMAT = 2
"""Raised whenever older code could misread a home, or would drop what it does not know."""

STORAGE = """
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, type TEXT NOT NULL, run TEXT, subject TEXT, line BLOB NOT NULL);
CREATE INDEX events_by_run ON events (run) WHERE run IS NOT NULL;
CREATE INDEX events_by_subject ON events (subject) WHERE subject IS NOT NULL;
CREATE TABLE head (checkpoint TEXT NOT NULL, peaks BLOB NOT NULL);
CREATE TABLE blobs (digest TEXT PRIMARY KEY, chunks BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE chunks (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
"""

_PARTS = (dashboard, core, swarms, skills, upkeep)  # the dashboard's effects read a call's row before core's change it
TABLES: dict[str, str] = {name: columns for part in _PARTS for name, columns in part.TABLES.items()}
INDEXES = "".join(part.INDEXES for part in _PARTS)
QUERY_TABLES = "".join(f"CREATE TABLE {name} ({columns});" for name, columns in TABLES.items())
EFFECTS: dict[str, str] = {
    kind: ";".join(part.EFFECTS[kind] for part in _PARTS if kind in part.EFFECTS)
    for kind in {kind for part in _PARTS for kind in part.EFFECTS}
}
"""Statements by event type. Their parameters are the event's `data`, and its `seq`, `time`, `actor` and `run`."""


class _Parameters(dict[str, Any]):
    """Lists and mappings reach SQL as JSON text, and only if a statement asks for them."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return json.dumps(value) if isinstance(value, list | tuple | dict) else value


def apply(database: sqlite3.Connection, event: Mapping[str, Any]) -> None:
    for name, digest in event["blobs"].items():
        use = (event["seq"], name, event["data"].get("id"), event["time"], digest)
        database.execute("INSERT INTO blob_uses VALUES (?, ?, ?, ?, ?)", use)
    if statements := EFFECTS.get(event["type"]):
        parameters = _Parameters(event["data"], **{name: event[name] for name in ("seq", "time", "actor", "run")})
        for statement in statements.split(";"):
            database.execute(statement, parameters)


def index_columns(event: Mapping[str, Any]) -> tuple[int, str, str | None, str | None]:
    """What the `events` table keeps beside each line, to find it by."""
    return event["seq"], event["type"], event["run"], event["data"].get("id")
