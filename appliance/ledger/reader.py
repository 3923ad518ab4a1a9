"""Queries. They need no supervisor, and never hold one up."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from appliance.errors import Failure, NotFound
from appliance.ledger import blobs, transcript
from appliance.ledger.tables import FORMAT, shape

Row = dict[str, Any]
DATABASE = "ledger.db"
PAGE_BYTES = 1 << 20
GROUPS = {name: name for name in ("run", "turn", "model", "provider", "verdict")} | {
    "agent": "principal",
    "day": "substr(time, 1, 10)",
}
USAGE = ("input", "output", "cache_read", "cache_write")


def check_format(database: sqlite3.Connection, path: Path) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise Failure(f"{path} has ledger format {found} and this version reads up to {FORMAT}; upgrade it")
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
    """A WHERE clause from those conditions whose parameter is not None."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " WHERE " + (" AND ".join(given) or "1"), list(given.values())


def call_filter(
    *,
    call: str | None = None,
    run: str | None = None,
    agent: str | None = None,
    turn: str | None = None,
    model: str | None = None,
    verdict: str | None = None,
    since: str | None = None,
    until: str | None = None,
    after: int | None = None,
) -> tuple[str, list[Any]]:
    return where(
        {
            "id = ?": call,
            "run = ?": run,
            "instr('/' || principal || '/', ?)": agent and f"/{agent}/",
            "turn = ?": turn,
            "model GLOB ?": model,
            "verdict = ?": verdict,
            "time >= ?": since,
            "time < ?": until,
            "seq > ?": after,
        }
    )


class Reader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    @classmethod
    def snapshot(cls, folder: Path) -> Self:
        """The ledger as it stands now, however much is appended while it is read."""
        path = folder / DATABASE
        if not path.exists():
            raise Failure(f"there is no ledger in {folder.parent} yet; `appliance start` makes one")
        database = begin_reading(path)
        if check_format(database, path) and not shape.is_current(database):
            shape.rebuild(database, in_place=False)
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
        """A commit can be read just before it is durable. If a crash undid it, it would look like a fork."""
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
        event: Row = json.loads(self.value("SELECT line FROM events WHERE seq = ?", seq))
        return event

    def lines(
        self,
        *,
        run: str | None = None,
        kind: str | None = None,
        subject: str | None = None,
        after: int = 0,
        until: int | None = None,
    ) -> Iterator[bytes]:
        """Events exactly as they were signed. `kind` is a pattern such as `call.*`."""
        return (line for _, line in self._numbered(run, kind, subject, after, until))

    def page(self, *, run: str | None, kind: str | None, after: int, until: int) -> tuple[bytes, int]:
        """The first MiB or so of `lines`, each with its newline, and the position to go on from."""
        page = bytearray()
        with closing(self._numbered(run, kind, None, after, until)) as lines:
            for seq, line in lines:
                page += line + b"\n"
                if len(page) >= PAGE_BYTES:
                    return bytes(page), seq
        return bytes(page), until

    def _numbered(
        self, run: str | None, kind: str | None, subject: str | None, after: int, until: int | None
    ) -> sqlite3.Cursor:
        clause, parameters = where(
            {"run = ?": run, "type GLOB ?": kind, "subject = ?": subject, "seq > ?": after, "seq <= ?": until}
        )
        return self.database.execute(f"SELECT seq, line FROM events{clause} ORDER BY seq", parameters)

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
        self,
        run: str,
        *,
        agent: str | None = None,
        search: str | None = None,
        recent: bool = False,
        limit: int = -1,
        among: Sequence[str] | None = None,
        archived: bool = False,
    ) -> list[Row]:
        """Best first, unless `recent`. Tune attempts may have had an easier test, so they rank below the rest."""
        best = "score DESC" if self.run(run)["direction"] == "maximize" else "score"
        order = "seq DESC" if recent else f"score IS NULL, budget_class = 'tune', {best}, seq"
        text = "instr(lower(title || ' ' || feedback), lower(?))"
        clause, parameters = where(
            {
                "run = ?": run,
                "agent = ?": agent,
                text: search,
                "archived <= ?": archived,
                "agent IN (SELECT value FROM json_each(?))": None if among is None else json.dumps(among),
            }
        )
        return list(self.rows(f"SELECT * FROM attempts{clause} ORDER BY {order} LIMIT ?", *parameters, limit))

    def runs(self) -> list[Row]:
        scored = "FROM attempts WHERE run = runs.id AND budget_class = 'real' AND NOT archived"
        return list(
            self.rows(f"""SELECT *, (SELECT count(*) FROM attempts WHERE run = runs.id AND NOT archived) AS attempts,
                iif(direction = 'maximize', (SELECT max(score) {scored}), (SELECT min(score) {scored})) AS best
                FROM runs ORDER BY seq""")
        )

    def agents(self, run: str) -> list[Row]:
        """`head` is the last commit that an agent submitted or checked out."""
        own = "FROM attempts WHERE run = agents.run AND agent = agents.agent AND NOT archived"
        best = "max" if self.run(run)["direction"] == "maximize" else "min"
        query = f"""SELECT agent, island, state, reason, last_turn, head, (SELECT count(*) {own}) AS attempts,
            (SELECT {best}(score) {own} AND budget_class = 'real') AS best FROM agents WHERE run = ? ORDER BY rowid"""
        return list(self.rows(query, run))

    def calls(self, *, grep: str | None = None, **filters: Any) -> Iterator[Row]:
        """`filters` are those of `call_filter`. `grep` is text to find in a kept body, in any case."""
        clause, parameters = call_filter(**filters)
        for call in self.rows(f"SELECT * FROM calls{clause} ORDER BY seq", *parameters):
            if grep is None or self._mentions(call["id"], grep):
                call["usage"] = {name: call.pop(name) for name in USAGE}
                call["estimated"] = bool(call["estimated"])
                yield call

    def _mentions(self, call: str, text: str) -> bool:
        bodies = self.blobs_of(call)
        spellings = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
        # A stream splits words between events, so the answer is searched as it reads too.
        texts = [
            *(body.decode(errors="replace") for body in bodies.values()),
            transcript.answer(bodies.get("response", b"")),
        ]
        return any(spelling.lower() in each.lower() for each in texts for spelling in spellings)

    def blobs_of(self, subject: str) -> dict[str, bytes]:
        """The bodies or logs of the thing with this id that have not been purged."""
        return {name: self.blob(digest) or b"" for name, digest in self.digests_of(subject).items()}

    def digests_of(self, subject: str, until: int | None = None) -> dict[str, str]:
        """Those of `blobs_of`, up to the event `until`."""
        clause, parameters = where({"subject = ?": subject, "seq <= ?": until})
        return dict(self.database.execute(f"SELECT name, digest FROM blob_uses{clause} ORDER BY seq", parameters))

    def usage(self, by: Sequence[str], **filters: Any) -> list[Row]:
        """Totals for each group of calls. `by` are keys of GROUPS."""
        clause, parameters = call_filter(**filters)
        totals = ", ".join(f"sum({name}) AS {name}" for name in USAGE)
        counts = "sum(verdict = 'allowed') AS calls, sum(iif(verdict = 'denied', count, 0)) AS denied"
        unsure = "sum(estimated) AS estimated, sum(verdict = 'allowed' AND usd IS NULL) AS unpriced"
        groups, numbers = ", ".join(f"{GROUPS[name]} AS {name}" for name in by), ", ".join(by)
        query = f"SELECT {groups}, {counts}, {totals}, sum(usd) AS usd, {unsure} FROM calls{clause} GROUP BY {numbers}"
        return list(self.rows(query, *parameters))

    def story(self, name: str) -> list[Row]:
        """Every event about the thing with this id. An attempt also answers to the start of its commit."""
        if not (events := list(self.events(subject=name))) and len(name) >= 7:
            found = list(self.rows('SELECT id FROM attempts WHERE substr("commit", 1, ?) = ?', len(name), name))
            events = list(self.events(subject=found[0]["id"])) if len(found) == 1 else []
        if not events:
            raise NotFound(f"nothing in the ledger has the id {name}")
        return events
