"""Queries on the table of work. They need no supervisor."""

from appliance.errors import NotFound
from appliance.kinds import Kind
from appliance.ledger.reader import Reader, Row, where


def find(ledger: Reader, name: str) -> Row | None:
    return ledger.row("SELECT * FROM work WHERE id = ?", name)


def named(ledger: Reader, name: str, kind: Kind | None = None) -> Row:
    """Return the work with this id, even if it has been removed. With a `kind`, its prefix may be left out."""
    row = find(ledger, name)
    if kind and (not row or row["kind"] != kind.name):
        row = find(ledger, f"{kind.name}-{name}")
    if not row:
        raise missing(name, kind)
    return row


def missing(name: str, kind: Kind | None) -> NotFound:
    if kind:
        return NotFound(f"there is no {kind.name} {name}; `appliance {kind.command} list` shows them")
    return NotFound(f"there is no run, swarm, ask or other work with the id {name}")


def listing(ledger: Reader, *, kind: str | None = None, state: str | None = None) -> list[Row]:
    """Return the work that has not been removed, oldest first."""
    clause, parameters = where({"kind = ?": kind, "state = ?": state})
    return list(ledger.rows(f"SELECT * FROM work{clause} AND NOT removed ORDER BY seq", *parameters))


def check_has_files(row: Row) -> None:
    """Raises: NotFound."""
    if row["removed"] or row["purged"]:
        raise NotFound(f"the files of {row['id']} have been {'purged' if row['purged'] else 'removed'}")
