"""What the views of runs show. Each answer is bounded, however long the run."""

from collections.abc import Sequence
from typing import TypeVar

from appliance.dashboard import audit
from appliance.errors import BadInput, NotFound
from appliance.ledger.reader import Reader, Row, where
from appliance.runs import lineage, queries

T = TypeVar("T")
MAX_DOTS, MAX_STEPS = 500, 1500
SPENT = "total(usd) AS usd, total(calls) AS calls, total(unpriced) AS unpriced"


def listing(ledger: Reader, limit: int) -> list[Row]:
    spent = {row["run"]: row for row in ledger.rows(f"SELECT run, {SPENT} FROM spend GROUP BY run")}
    return [run | spent.get(run["id"], {"usd": 0}) for run in queries.runs(ledger)[: -limit - 1 : -1]]


def summary(ledger: Reader, run: str) -> Row:
    row = queries.run(ledger, run)
    plan = ledger.event(row["seq"])["data"] | ledger.event(row["resumed"])["data"]
    query = f"SELECT {SPENT} FROM spend WHERE run = ?1 AND instr(principal || '/', ?1 || '/' || ?2 || '/') = 1"
    agents = [
        agent
        | {key: plan["seats"][agent["agent"]][key] for key in ("runtime", "model")}
        | (ledger.row(query, run, agent["agent"]) or {})
        for agent in queries.agents(ledger, run)
    ]
    return row | {
        "description": plan["task"]["config"]["task"]["description"],
        "detail": ledger.value("SELECT detail FROM work WHERE id = ?", run),
        "seed": plan["seed"],
        "agents": agents,
        "totals": audit.totals(ledger, run),
    }


def thinned(items: Sequence[T], most: int) -> Sequence[T]:
    """Evenly spaced, with the first and the last."""
    return items if len(items) <= most else [items[at * (len(items) - 1) // (most - 1)] for at in range(most)]


def scores(ledger: Reader, run: str) -> Row:
    """Each agent's records, and a sample of all scores. A point is an attempt's id, agent, time and score."""
    sign = 1 if queries.run(ledger, run)["direction"] == "maximize" else -1
    query = """SELECT id, agent, time, score FROM attempts
        WHERE run = ? AND score IS NOT NULL AND budget_class = 'real' AND NOT archived ORDER BY seq"""
    points = ledger.database.execute(query, (run,)).fetchall()
    records: dict[str, list[tuple[str, str, str, float]]] = {}
    for point in points:
        steps = records.setdefault(point[1], [])
        if not steps or sign * point[3] > sign * steps[-1][3]:
            steps.append(point)
    share = max(2, MAX_STEPS // max(len(records), 1))
    return {
        "records": {agent: thinned(steps, share) for agent, steps in records.items()},
        "sample": thinned(points, MAX_DOTS),
        "scored": len(points),
    }


def attempt(ledger: Reader, name: str) -> Row:
    """By id, or by the start of its commit. `parent` is the attempt that it was built on."""
    query = """SELECT *, (SELECT id FROM attempts WHERE run = own.run AND "commit" = own.base) AS parent
        FROM attempts AS own WHERE id = ?"""
    if row := ledger.row(query, queries.story(ledger, name)[0]["data"]["id"]):
        return row
    raise BadInput(f"{name} is not an attempt")


def bases_of(ledger: Reader, run: str) -> dict[str, str]:
    return dict(ledger.database.execute('SELECT "commit", base FROM attempts WHERE run = ? ORDER BY seq', (run,)))


def family(ledger: Reader, run: str, limit: int, only_best: bool) -> list[Row]:
    """Newest first. `leads_to_best` marks the best attempt and those that it was built on."""
    best = [each["commit"] for each in queries.attempts(ledger, run, limit=1) if each["score"] is not None]
    line = {*best, *lineage.ancestors(bases_of(ledger, run), best[0])} if best else set()
    query = """SELECT id, agent, "commit", base, title, time, status, score, archived, budget_class FROM attempts
        WHERE run = ? ORDER BY seq DESC"""
    found: list[Row] = []
    for row in ledger.rows(query, run):
        if row["commit"] in line or not only_best:
            found.append(row | {"leads_to_best": row["commit"] in line})
        if len(found) >= limit:
            break
    return found


def turns(ledger: Reader, run: str, agent: str | None, limit: int) -> list[Row]:
    clause, parameters = where({"kind = ?": "turn", "run = ?": run, "principal = ?": agent and f"{run}/{agent}"})
    return [_turn(ledger.story(each["data"]["id"])) for each in audit.landmarks(ledger, clause, parameters, limit)]


def _turn(story: list[Row]) -> Row:
    started = next((each for each in story if each["type"] == "turn.started"), story[0])
    ended = next((each for each in story if each["type"] == "turn.ended"), None)
    return {
        **{key: started[key] for key in ("seq", "time", "run", "actor")},
        **{key: started["data"].get(key) for key in ("id", "sandbox", "mail")},
        "ended": ended and ended["time"],
        "ended_at": ended and ended["seq"],
        "outcome": ended["data"]["outcome"] if ended else "working",
        "detail": ended and ended["data"]["detail"],
    }


def turn(ledger: Reader, name: str) -> Row:
    """With the mail that it was given, and its model calls."""
    story = ledger.story(name)
    if not story[0]["type"].startswith("turn."):
        raise NotFound(f"{name} is not a turn")
    found = _turn(story)
    given = dict.fromkeys([*(found["mail"] or ()), *story[-1]["data"].get("consumed", ())])
    mail = [event["data"] | {"from": event["actor"]} for event in map(ledger.event, given)]
    clause, parameters = where({"turn = ?": name, "seq > ?": found["seq"], "seq < ?": found["ended_at"]})
    calls = list(ledger.rows(f"SELECT * FROM calls{clause} ORDER BY seq DESC LIMIT 50", *parameters))
    return found | {"mail": mail, "calls": calls}


def notes(ledger: Reader, run: str, limit: int) -> list[Row]:
    """The latest version of each note and shared skill, newest first."""
    queries.run(ledger, run)
    query = """SELECT agent, island, kind, path, blob, size, time, number, max(seq) AS seq FROM shared WHERE run = ?
        GROUP BY island, kind, agent, path HAVING blob IS NOT NULL ORDER BY seq DESC, number LIMIT ?"""
    return list(ledger.rows(query, run, limit))


def note(ledger: Reader, run: str, blob: str) -> Row:
    if found := ledger.row("SELECT agent, path FROM shared WHERE run = ? AND blob = ? LIMIT 1", run, blob):
        return found
    raise NotFound(f"{run} has no such note")
