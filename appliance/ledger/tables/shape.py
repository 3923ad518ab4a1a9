"""Makes the query tables, and makes them again from the events when their definitions have changed."""

import json
import sqlite3
from hashlib import sha256

from appliance.errors import Failure
from appliance.ledger import merkle
from appliance.ledger.tables import EFFECTS, INDEXES, TABLES, apply

SHAPE = sha256(json.dumps([TABLES, INDEXES, EFFECTS], sort_keys=True).encode()).hexdigest()
STORED = ("events", "head", "blobs", "chunks")


def is_current(database: sqlite3.Connection) -> bool:
    has_one = database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'shape'").fetchall()
    return bool(has_one) and database.execute("SELECT digest FROM shape").fetchall() == [(SHAPE,)]


def rebuild(database: sqlite3.Connection, *, in_place: bool) -> None:
    """Within the caller's transaction. Unless `in_place`, the tables are temporary ones that hide the stored ones.

    Raises: Failure, if the events are not those of the last checkpoint.
    """
    if in_place:
        for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            if name not in STORED and not name.startswith("sqlite_"):
                database.execute(f'DROP TABLE "{name}"')
    for name, columns in (TABLES | {"shape": "digest TEXT"}).items():
        database.execute(f"CREATE TABLE {'main' if in_place else 'temp'}.{name} ({columns})")
    for statement in INDEXES.split(";"):
        database.execute(statement)
    database.execute("INSERT INTO shape VALUES (?)", (SHAPE,))

    tree = merkle.Tree()
    for seq, line in database.execute("SELECT seq, line FROM events ORDER BY seq"):
        try:
            tree.add(merkle.leaf_hash(line))
            apply(database, json.loads(line))
        except (ValueError, TypeError, KeyError, AttributeError, sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise Failure(f"the ledger's tables cannot be made: event {seq} is damaged") from None
    if in_place and b"".join(tree.peaks) != b"".join(peaks for (peaks,) in database.execute("SELECT peaks FROM head")):
        raise Failure("the ledger was not upgraded: its events were changed; see `appliance audit verify`")
