"""Queries on the table of landmarks: the rare events that the dashboard lists by kind."""

from appliance.ledger.reader import Reader, Row, where


def newest(ledger: Reader, kind: str, limit: int, run: str | None = None, principal: str | None = None) -> list[Row]:
    """Return the events of one kind of landmark, newest first."""
    clause, parameters = where({"kind = ?": kind, "run = ?": run, "principal = ?": principal})
    found = f"SELECT seq FROM landmarks{clause} ORDER BY seq DESC LIMIT ?"
    return ledger.events_where(f"WHERE seq IN ({found}) ORDER BY seq DESC", *parameters, limit)


def active_work(ledger: Reader, limit: int) -> list[str]:
    """Return the ids of the work that last started a sandbox, latest first."""
    query = """SELECT run FROM landmarks WHERE kind = 'sandbox' AND run IS NOT NULL
        GROUP BY run ORDER BY max(seq) DESC LIMIT ?"""
    return [row["run"] for row in ledger.rows(query, limit)]


def count_refusals(ledger: Reader, run: str | None) -> float:
    clause, parameters = where({"kind = ?": "refusal", "run = ?": run})
    return float(ledger.value(f"SELECT total(count) FROM landmarks{clause}", *parameters))
