"""A swarm's events in the ledger: making them, finding them, and showing them as Coral's envelopes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from appliance.errors import NotFound
from appliance.ids import new_id
from appliance.ledger.reader import Reader, Row, where
from appliance.ledger.writer import Fact
from appliance.swarms.events import JournalEvent, MessageSent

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


def _concerned(actor: str, event: JournalEvent) -> list[str]:
    """Return the agents that an event is by, to or about."""
    others = event.to if isinstance(event, MessageSent) else [f"agent/{getattr(event, 'agent_id', None) or ''}"]
    return sorted({name.removeprefix("agent/") for name in (actor, *others) if name.startswith("agent/")} - {""})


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
        event: JournalEvent,
        actor: str,
        causes: Sequence[str] = (),
        *,
        name: str | None = None,
        ref: str | None = None,
    ) -> Fact:
        """Return the fact that records `event` in this scope.

        An event that makes a thing, such as a Fork, has that thing's `name` as its id. `ref` is to find it by.
        """
        common_fields = {
            "id": name or new_id("event"),
            "scope": self.scope,
            "causation": list(causes),
            "swarm_revision": self.ledger.value("SELECT revision FROM swarms WHERE id = ?", self.swarm),
            "ref": ref,
            "concerns": _concerned(actor, event),
        }
        return Fact(event.model_copy(update=common_fields), actor, self.swarm)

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
        """Return matching events, oldest first. `limit` takes the newest, unless `after` is given.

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
        narrowest_first = {"id": name, "ref": ref, "type": kind, "scope": scope}
        narrowest = next((column for column, value in narrowest_first.items() if value), "swarm")
        source = f"swarm_events found INDEXED BY swarm_events_by_{narrowest}"
        if agent is not None:
            source = "swarm_concerns CROSS JOIN swarm_events found USING (swarm, seq)"
        order = "DESC" if after is None else "ASC"
        query = f"SELECT seq FROM {source}{clause} ORDER BY seq {order} LIMIT ?"
        return list(map(envelope, self.ledger.events_where(f"WHERE seq IN ({query}) ORDER BY seq", *parameters, limit)))

    def last(self, kind: str | None = None, **filters: Any) -> Row | None:
        return next(iter(self.find(kind, limit=1, **filters)), None)

    def heads(self, kind: str) -> dict[str, str]:
        """Return the head of each `agent`'s workspace, or of each `plugin`'s draft."""
        query = 'SELECT name, "commit" FROM swarm_heads WHERE swarm = ? AND scope = ? AND name GLOB ?'
        rows = self.ledger.rows(query, self.swarm, self.scope, f"{kind}/*")
        return {row["name"].partition("/")[2]: row["commit"] for row in rows}

    def fork(self, name: str) -> Row:
        """Return a Fork's status and frontier, with what it was made from."""
        row = self.ledger.row("SELECT * FROM forks WHERE id = ? AND swarm = ?", name, self.swarm)
        if not row:
            raise NotFound(f"{self.swarm} has no Fork {name}; `appliance swarm show` lists them")
        event = self.ledger.event(row["seq"])
        return dict(event["data"]) | row | {"time": event["time"]}
