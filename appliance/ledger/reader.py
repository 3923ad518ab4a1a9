"""Queries. They need no supervisor, and never hold one up."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from appliance.errors import Failure, NotFound
from appliance.ledger import blobs, schema, texts
from appliance.ledger.schema import FORMAT, OLDEST_FORMAT

Row = dict[str, Any]
DATABASE = "ledger.db"
PAGE_BYTES = 1 << 20


def check_format(database: sqlite3.Connection, path: Path) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise Failure(f"{path} has ledger format {found} and this version reads up to {FORMAT}; upgrade it")
    if 0 < found < OLDEST_FORMAT:
        raise Failure(f"{path} has ledger format {found}, which no release wrote; start with a new home")
    return found


def begin_reading(path: Path, options: str = "mode=ro") -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?{options}", uri=True, isolation_level=None, check_same_thread=False)
    try:
        database.executescript("BEGIN; PRAGMA user_version")
    except sqlite3.Error as error:
        database.close()
        # A full disk has no room for the index of the write-ahead log, and an empty log needs none.
        log = Path(f"{path}-wal")
        if error.sqlite_errorname == "SQLITE_IOERR_SHMSIZE" and not log.stat().st_size:
            return begin_reading(path, "immutable=1")
        raise Failure(f"cannot read {path}: {error}") from None
    return database


def where(conditions: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Return a WHERE clause from those conditions whose parameter is not None."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " WHERE " + (" AND ".join(given) or "1"), list(given.values())


class Reader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    @classmethod
    def snapshot(cls, folder: Path) -> Self:
        """Open the ledger as it stands now, however much is appended while it is read."""
        path = folder / DATABASE
        if not path.exists():
            raise Failure(f"there is no ledger in {folder.parent} yet; `appliance start` makes one")
        database = begin_reading(path)
        if check_format(database, path) and not schema.is_current(database):
            schema.rebuild(database, in_place=False)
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
        """Return the latest checkpoint, after syncing it: if a crash undid it, it would look like a fork."""
        note = self._head()
        path = self.value("SELECT file FROM pragma_database_list WHERE name = 'main'")
        with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as log:
            os.fdatasync(log.fileno())
        return note

    def _head(self) -> str:
        return str(self.value("SELECT checkpoint FROM head"))

    def public_key(self) -> str:
        return str(self.setting("public-key"))

    def event(self, seq: int) -> Row:
        [found] = self.events_where("WHERE seq = ?", seq)
        return found

    def events_where(self, clause: str, *parameters: Any) -> list[Row]:
        """Return the events that an SQL clause picks, with their texts."""
        found = self.database.execute(f"SELECT line, content FROM {texts.EVENTS} {clause}", parameters)
        return [texts.decode(line, content) for line, content in found]

    def signed_lines(self) -> Iterator[bytes]:
        """Yield every event exactly as it was signed."""
        return (line for (line,) in self.database.execute("SELECT line FROM events ORDER BY seq"))

    def lines(
        self,
        *,
        run: str | None = None,
        kind: str | None = None,
        subject: str | None = None,
        after: int = 0,
        until: int | None = None,
    ) -> Iterator[bytes]:
        """Yield events as JSON, with their texts. `kind` is a pattern such as `call.*`."""
        found = self._numbered(run, kind, subject, after, until)
        return (texts.restored_line(line, content) for _, line, content in found)

    def page(self, *, run: str | None, kind: str | None, after: int, until: int) -> tuple[bytes, int]:
        """Return the first MiB or so of `lines`, each with its newline, and the position to go on from."""
        page = bytearray()
        with closing(self._numbered(run, kind, None, after, until)) as lines:
            for seq, line, content in lines:
                page += texts.restored_line(line, content) + b"\n"
                if len(page) >= PAGE_BYTES:
                    return bytes(page), seq
        return bytes(page), until

    def _numbered(
        self, run: str | None, kind: str | None, subject: str | None, after: int, until: int | None
    ) -> sqlite3.Cursor:
        clause, parameters = where(
            {"run = ?": run, "type GLOB ?": kind, "subject = ?": subject, "seq > ?": after, "seq <= ?": until}
        )
        return self.database.execute(f"SELECT seq, line, content FROM {texts.EVENTS}{clause} ORDER BY seq", parameters)

    def events(self, **filters: Any) -> Iterator[Row]:
        return map(json.loads, self.lines(**filters))

    def blob(self, digest: str) -> bytes | None:
        """Return a blob, or None once it has been purged."""
        return blobs.load(self.database, digest)

    def blobs_of(self, subject: str) -> dict[str, bytes]:
        """Return the bodies or logs of the thing with this id that have not been purged."""
        return {name: self.blob(digest) or b"" for name, digest in self.digests_of(subject).items()}

    def digests_of(self, subject: str, until: int | None = None) -> dict[str, str]:
        """Return the digests of `blobs_of`, up to the event `until`."""
        clause, parameters = where({"subject = ?": subject, "seq <= ?": until})
        return dict(self.database.execute(f"SELECT name, digest FROM blob_uses{clause} ORDER BY seq", parameters))

    def has_subject(self, name: str) -> bool:
        return bool(self.value("SELECT 1 FROM events WHERE subject = ? LIMIT 1", name))

    def story(self, name: str) -> list[Row]:
        """Return every event about the thing with this id."""
        if not (events := list(self.events(subject=name))):
            raise NotFound(f"nothing in the ledger has the id {name}")
        return events


@contextmanager
def snapshot(folder: Path) -> Iterator[Reader]:
    ledger = Reader.snapshot(folder)
    with closing(ledger.database):
        yield ledger
