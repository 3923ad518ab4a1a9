"""Queries on the ledger's own tables. They need no supervisor."""

from appliance.ledger.reader import Reader, Row


def last_event(ledger: Reader) -> int:
    return int(ledger.value("SELECT max(seq) FROM events"))


def size_in_bytes(ledger: Reader) -> int:
    return int(ledger.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))


def work_of(ledger: Reader, subject: str) -> str | None:
    """Return the piece of work that the thing with this id belongs to."""
    work: str | None = ledger.value("SELECT run FROM events WHERE subject = ? LIMIT 1", subject)
    return work


def last_with_blobs(ledger: Reader, subject: str) -> int:
    """Return the last event about the thing with this id that still has bodies or logs, or 0."""
    return int(ledger.value("SELECT coalesce(max(seq), 0) FROM blob_uses WHERE subject = ?", subject))


def last_by(ledger: Reader, actor: str, subject: str) -> int | None:
    """Return an actor's last event about the thing with this id."""
    query = "SELECT max(seq) FROM events WHERE subject = ? AND CAST(line AS TEXT) ->> 'actor' = ?"
    seq: int | None = ledger.value(query, subject, actor)
    return seq


def last_except(ledger: Reader, work: str, families: tuple[str, ...]) -> int | None:
    """Return the last event of a piece of work whose type is in none of these families, such as `call`."""
    family = "substr(type, 1, instr(type, '.') - 1)"
    marks = ", ".join("?" for _ in families)
    query = f"SELECT max(seq) FROM events WHERE run = ? AND {family} NOT IN ({marks})"
    seq: int | None = ledger.value(query, work, *families)
    return seq


def newest_about(ledger: Reader, subject: str, limit: int) -> list[Row]:
    """Return the last events about the thing with this id, newest first."""
    return ledger.events_where("WHERE subject = ? ORDER BY seq DESC LIMIT ?", subject, limit)


def has_events(ledger: Reader, run: str) -> bool:
    return bool(ledger.value("SELECT 1 FROM events WHERE run = ? LIMIT 1", run))
