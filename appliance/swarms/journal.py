"""A swarm's events in the ledger: making them, finding them, and showing them as Coral's envelopes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from appliance.errors import NotFound
from appliance.ids import new_id
from appliance.ledger.reader import Reader, Row, where
from appliance.ledger.writer import Fact

MAIN = "main"
_ENVELOPE = ("id", "scope", "causation", "swarmRevision", "ref", "concerns")


def envelope(event: Row) -> Row:
    data = event["data"]
    return {
        "id": data["id"],
        "seq": event["seq"],
        "type": event["type"],
        "schema": f"{event['type']}@1",
        "actor": event["actor"],
        "scope": shown_scope(data["scope"]),
        "causation": data["causation"],
        "swarmRevision": data["swarmRevision"],
        "recordedAt": event["time"],
        "data": {key: value for key, value in data.items() if key not in _ENVELOPE},
    }


def _concerned(actor: str, data: Mapping[str, Any]) -> list[str]:
    """The agents that an event is by, to or about."""
    named = {actor, *data["to"]} if "to" in data else {actor, f"agent/{data.get('agentId', '')}"}
    return sorted({name.removeprefix("agent/") for name in named if name.startswith("agent/")} - {""})


def shown_scope(scope: str) -> Row:
    return {"kind": "active"} if scope == MAIN else {"kind": "fork", "forkId": scope}


@dataclass(frozen=True)
class Journal:
    ledger: Reader
    swarm: str
    scope: str = MAIN

    @property
    def row(self) -> Row:
        if found := self.ledger.row("SELECT * FROM swarms WHERE id = ?", self.swarm):
            return found
        raise NotFound(f"there is no swarm {self.swarm.removeprefix('swarm-')}; `appliance swarm list` shows them")

    def principal(self, name: str) -> str:
        return f"{self.swarm}/{name}" if self.scope == MAIN else f"{self.swarm}/{self.scope}/{name}"

    def fact(
        self,
        kind: str,
        actor: str,
        data: Mapping[str, Any],
        causes: Sequence[str] = (),
        *,
        name: str | None = None,
        ref: str | None = None,
    ) -> Fact:
        """An event that makes a thing, such as a Fork, has that thing's `name` as its id. `ref` is to find it by."""
        revision = self.ledger.value("SELECT revision FROM swarms WHERE id = ?", self.swarm)
        around = name or new_id("event"), self.scope, list(causes), revision, ref, _concerned(actor, data)
        return Fact(kind, actor, {**data, **dict(zip(_ENVELOPE, around, strict=True))}, self.swarm)

    def find(
        self,
        kind: str | None = None,
        *,
        name: str | None = None,
        ref: str | None = None,
        scope: str | None = None,
        agent: str | None = None,
        after: int | None = None,
        limit: int = -1,
        horizon: int | None = None,
    ) -> list[Row]:
        """Oldest first. `limit` takes the newest, unless `after` is given.

        With a `horizon`, only this scope's own events, and Main's up to that one.
        """
        clause, parameters = where(
            {
                "found.swarm = ?": self.swarm,
                "found.type = ?": kind,
                "id = ?": name,
                "ref = ?": ref,
                "scope = ?": scope,
                "agent = ?": agent,
                "seq > ?": after,
            }
        )
        if horizon is not None:
            clause += " AND (scope = ? OR (scope = 'main' AND seq <= ?))"
            parameters += [self.scope, horizon]
        # The planner has no statistics, so it is told which filter leaves the fewest rows.
        narrowest = "id" if name else "ref" if ref else "type" if kind else "scope" if scope else "swarm"
        source = f"swarm_events found INDEXED BY swarm_events_by_{narrowest}"
        if agent is not None:
            source = "swarm_concerns CROSS JOIN swarm_events found USING (swarm, seq)"
        order = "DESC" if after is None else "ASC"
        query = f"SELECT line FROM {source} CROSS JOIN events USING (seq){clause} ORDER BY seq {order} LIMIT ?"
        found = [envelope(json.loads(row["line"])) for row in self.ledger.rows(query, *parameters, limit)]
        return found[::-1] if after is None else found

    def last(self, kind: str | None = None, **filters: Any) -> Row | None:
        return next(iter(self.find(kind, limit=1, **filters)), None)

    def heads(self, kind: str) -> dict[str, str]:
        """Of each `agent`'s workspace, or of each `plugin`'s draft."""
        query = 'SELECT name, "commit" FROM swarm_heads WHERE swarm = ? AND scope = ? AND name GLOB ?'
        rows = self.ledger.rows(query, self.swarm, self.scope, f"{kind}/*")
        return {row["name"].partition("/")[2]: row["commit"] for row in rows}

    def fork(self, name: str) -> Row:
        """Its status and frontier, with what it was made from."""
        row = self.ledger.row("SELECT * FROM forks WHERE id = ? AND swarm = ?", name, self.swarm)
        if not row:
            raise NotFound(f"{self.swarm} has no Fork {name}; `appliance swarm show` lists them")
        event = self.ledger.event(row["seq"])
        return dict(event["data"]) | row | {"time": event["time"]}

    def spent(self, scope: str, after: int = 0) -> Row:
        """On model calls by the principals within `scope`."""
        query = """SELECT round(total(usd), 6) AS usd,
            CAST(total(input + output + cache_read + cache_write) AS INTEGER) AS tokens
            FROM calls WHERE principal > ? AND principal < ? AND seq > ?"""
        return next(self.ledger.rows(query, f"{scope}/", f"{scope}0", after))  # "0" follows "/"
