"""What an agent is shown of attempts. Workers read them, and also write the JSON."""

import json
from pathlib import Path

from appliance.ledger import bodies
from appliance.ledger.reader import Row, snapshot
from appliance.repos.store import Store
from appliance.runs import queries

SHOWN = ("id", "commit", "base", "agent", "title", "time", "status", "score", "feedback", "budget_class", "separation")


def shown(attempt: Row) -> Row:
    return {key: attempt[key] for key in SHOWN}


def listing(ledger: Path, run: str, filters: Row) -> bytes:
    with snapshot(ledger) as reader:
        return json.dumps([shown(attempt) for attempt in queries.attempts(reader, run, **filters)]).encode()


def as_json(attempt: Row, store: Store | None, ledger: Path | None, is_hidden: bool) -> bytes:
    """Return the attempt as JSON, with its diff if `store` is given, and with the logs that its agent may read if
    `ledger` is.
    """
    answer = dict(attempt)
    if store:
        answer["diff"] = store.patch(attempt["base"], attempt["commit"])
    if ledger:
        logs = bodies.of(ledger, attempt["id"])
        is_withheld = is_hidden or "withheld" in logs
        answer["logs"] = {
            name: log.decode(errors="replace")
            for name, log in logs.items()
            if name.startswith("eval_logs/") or (name == "candidate" and not is_withheld)
        }
    return json.dumps(answer, ensure_ascii=False).encode(errors="replace")
