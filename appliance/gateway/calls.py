"""Queries on recorded model calls. They need no supervisor."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from appliance.errors import BadInput
from appliance.gateway.tables import USAGE
from appliance.ledger import transcript
from appliance.ledger.reader import Reader, Row, snapshot, where

GROUPS = {name: name for name in ("run", "turn", "model", "provider", "verdict")} | {
    "agent": "principal",
    "day": "substr(time, 1, 10)",
}
_TOTALS = "CAST(total(input + output + cache_read + cache_write) AS INTEGER), round(total(usd), 9)"


class Spent(NamedTuple):
    tokens: int
    usd: float


def condition(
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
    """Return a WHERE clause on `calls`, and its parameters. The `filters` of the functions below are these."""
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


def find(ledger: Reader, *, grep: str | None = None, **filters: Any) -> Iterator[Row]:
    """Yield calls, oldest first. `grep` is text to find in a kept body, in any case."""
    clause, parameters = condition(**filters)
    for call in ledger.rows(f"SELECT * FROM calls{clause} ORDER BY seq", *parameters):
        if grep is None or _mentions(ledger.blobs_of(call["id"]), grep):
            call["usage"] = {name: call.pop(name) for name in USAGE}
            call["estimated"] = bool(call["estimated"])
            yield call


def newest(ledger: Reader, limit: int, before: int | None = None, **filters: Any) -> list[Row]:
    """Return the table's own rows, newest first. `before` is an event."""
    clause, parameters = condition(**filters)
    if before is not None:
        clause += " AND seq < ?"
        parameters.append(before)
    return list(ledger.rows(f"SELECT * FROM calls{clause} ORDER BY seq DESC LIMIT ?", *parameters, limit))


def search(folder: Path, text: str, filters: Mapping[str, Any], limit: int) -> list[Row]:
    """Run `find` on the ledger in `folder`. This is a job for a worker."""
    with snapshot(folder) as ledger:
        return list(islice(find(ledger, grep=text, **filters), limit))


def _mentions(bodies: Mapping[str, bytes], text: str) -> bool:
    spellings = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    texts = [body.decode(errors="replace") for body in bodies.values()]
    texts.append(transcript.answer(bodies.get("response", b"")))  # a stream splits words between its events
    return any(spelling.lower() in each.lower() for each in texts for spelling in spellings)


def count_without_bodies(ledger: Reader, **filters: Any) -> int:
    """Count the forwarded calls that a search cannot look into, as their bodies were purged or never kept."""
    clause, parameters = condition(**filters)
    has_request = "SELECT 1 FROM blob_uses WHERE subject = calls.id AND name = 'request'"
    query = f"SELECT count(*) FROM calls{clause} AND verdict = 'allowed' AND NOT EXISTS ({has_request})"
    return int(ledger.value(query, *parameters))


def groups_in(text: str) -> list[str]:
    """Read keys of GROUPS with commas between them. Raises: BadInput."""
    groups = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := set(groups) - GROUPS.keys():
        raise BadInput(f"cannot group by {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    return groups


def usage(ledger: Reader, by: Sequence[str], **filters: Any) -> list[Row]:
    """Return totals for each group of calls. `by` are keys of GROUPS."""
    clause, parameters = condition(**filters)
    columns = [
        *(f"{GROUPS[name]} AS {name}" for name in by),
        "sum(verdict = 'allowed') AS calls",
        "sum(iif(verdict = 'denied', count, 0)) AS denied",
        *(f"sum({name}) AS {name}" for name in (*USAGE, "usd", "estimated")),
        "sum(verdict = 'allowed' AND usd IS NULL) AS unpriced",
    ]
    return list(ledger.rows(f"SELECT {', '.join(columns)} FROM calls{clause} GROUP BY {', '.join(by)}", *parameters))


def spent(ledger: Reader, scope: str, after: int = 0) -> Spent:
    """Total the calls of the principal `scope`, and of those within it, since the event `after`."""
    within = "(principal = ?1 OR (principal > ?1 || '/' AND principal < ?1 || '0'))"  # "0" follows "/"
    query = f"SELECT {_TOTALS} FROM calls WHERE {within} AND +seq > ?2"
    return Spent(*ledger.database.execute(query, (scope, after)).fetchone())


def made_before(ledger: Reader, principal: str, seq: int) -> Row | None:
    """Return the `count` of a principal's calls before an event, and the `last_event` among them."""
    query = "SELECT count(*) AS count, max(seq) AS last_event FROM calls WHERE principal = ? AND seq < ?"
    return ledger.row(query, principal, seq)
