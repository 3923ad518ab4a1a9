"""Queries. They need no supervisor, and never hold one up."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from appliance.errors import Failure, NotFound
from appliance.ledger import blobs
from appliance.ledger.tables import FORMAT

Row = dict[str, Any]
DATABASE = "ledger.db"
USAGE = ("input", "output", "cache_read", "cache_write")


def check_format(database: sqlite3.Connection, path: Path) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise Failure(f"{path} has ledger format {found} and this version reads up to {FORMAT}; upgrade it")
    return found


def where(conditions: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """A WHERE clause from those conditions whose parameter is not None."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " WHERE " + (" AND ".join(given) or "1"), list(given.values())


class Reader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    @classmethod
    def snapshot(cls, folder: Path) -> Self:
        """The ledger as it stands now, however much is appended while it is read."""
        path = folder / DATABASE
        if not path.exists():
            raise Failure(f"there is no ledger in {folder.parent} yet; `appliance start` makes one")
        database = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False)
        database.execute("BEGIN")
        check_format(database, path)
        return cls(database)

    def rows(self, query: str, *parameters: Any) -> Iterator[Row]:
        cursor = self.database.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)

    def row(self, query: str, *parameters: Any) -> Row | None:
        return next(iter(list(self.rows(query, *parameters))), None)

    def value(self, query: str, *parameters: Any) -> Any:
        found = self.database.execute(query, parameters).fetchall()
        return found[0][0] if found else None

    def setting(self, name: str) -> str | None:
        value: str | None = self.value("SELECT value FROM settings WHERE name = ?", name)
        return value

    def checkpoint(self) -> str:
        return str(self.value("SELECT checkpoint FROM head"))

    def public_key(self) -> str:
        return str(self.event(1)["data"]["key"])

    def event(self, seq: int) -> Row:
        event: Row = json.loads(self.value("SELECT line FROM events WHERE seq = ?", seq))
        return event

    def lines(
        self, *, run: str | None = None, kind: str | None = None, subject: str | None = None, after: int = 0
    ) -> Iterator[bytes]:
        """Events exactly as they were signed. `kind` is a pattern such as `call.*`."""
        clause, parameters = where({"run = ?": run, "type GLOB ?": kind, "subject = ?": subject, "seq > ?": after})
        return (line for (line,) in self.database.execute(f"SELECT line FROM events{clause} ORDER BY seq", parameters))

    def events(self, **filters: Any) -> Iterator[Row]:
        return map(json.loads, self.lines(**filters))

    def blob(self, digest: str) -> bytes | None:
        """None once it has been purged."""
        return blobs.load(self.database, digest)

    def run(self, run: str) -> Row:
        if found := self.row("SELECT * FROM runs WHERE id = ?", run):
            return found
        raise NotFound(f"there is no run {run}; `appliance runs list` shows them")

    def attempts(
        self, run: str, *, agent: str | None = None, search: str | None = None, recent: bool = False, limit: int = -1
    ) -> list[Row]:
        """Best first, unless `recent`. Tune attempts may have had an easier test, so they rank below the rest."""
        best = "score DESC" if self.run(run)["direction"] == "maximize" else "score"
        order = "seq DESC" if recent else f"score IS NULL, budget_class = 'tune', {best}, seq"
        text = "instr(lower(title || ' ' || feedback), lower(?))"
        clause, parameters = where({"run = ?": run, "agent = ?": agent, text: search})
        return list(self.rows(f"SELECT * FROM attempts{clause} ORDER BY {order} LIMIT ?", *parameters, limit))

    def calls(self, *, run: str | None = None) -> Iterator[Row]:
        clause, parameters = where({"run = ?": run})
        for call in self.rows(f"SELECT * FROM calls{clause} ORDER BY rowid", *parameters):
            call["usage"] = {name: call.pop(name) for name in USAGE}
            call["estimated"] = bool(call["estimated"])
            yield call

    def story(self, name: str) -> list[Row]:
        """Every event about the thing with this id. An attempt also answers to the start of its commit."""
        if not (events := list(self.events(subject=name))) and len(name) >= 7:
            found = list(self.rows('SELECT id FROM attempts WHERE substr("commit", 1, ?) = ?', len(name), name))
            events = list(self.events(subject=found[0]["id"])) if len(found) == 1 else []
        if not events:
            raise NotFound(f"nothing in the ledger has the id {name}")
        return events
