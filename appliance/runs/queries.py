"""Queries on runs, their agents and their attempts. They need no supervisor."""

import json
from collections.abc import Iterator, Sequence

from appliance.errors import BadInput, NotFound
from appliance.ledger.reader import Reader, Row, where
from appliance.runs import RUN
from appliance.work.queries import missing

_RUNS = "FROM runs JOIN work USING (id)"
_COLUMNS = "id, task, direction, state, started, ended, code AS reason, seq, planned AS resumed, purged"
_SCORED = "FROM attempts WHERE run = runs.id AND budget_class = 'real' AND NOT archived"
_STANDING = f"""(SELECT count(*) FROM attempts WHERE run = runs.id AND NOT archived) AS attempts,
    iif(direction = 'maximize', (SELECT max(score) {_SCORED}), (SELECT min(score) {_SCORED})) AS best"""


def run(ledger: Reader, name: str) -> Row:
    if found := ledger.row(f"SELECT {_COLUMNS} {_RUNS} WHERE id = ?", name):
        return found
    raise missing(name, RUN)


def runs(ledger: Reader, name: str | None = None) -> list[Row]:
    """Return every run that has not been removed, or the one that is named, with its attempts and best score."""
    clause, parameters = where({"id = ?": name})
    return list(
        ledger.rows(f"SELECT {_COLUMNS}, {_STANDING} {_RUNS}{clause} AND NOT removed ORDER BY seq", *parameters)
    )


def attempts(
    ledger: Reader,
    name: str,
    *,
    agent: str | None = None,
    search: str | None = None,
    recent: bool = False,
    limit: int = -1,
    among: Sequence[str] | None = None,
    archived: bool = False,
) -> list[Row]:
    """Return the best first, unless `recent`. Tune attempts may have had an easier test, so they rank last."""
    best = "score DESC" if run(ledger, name)["direction"] == "maximize" else "score"
    order = "seq DESC" if recent else f"score IS NULL, budget_class = 'tune', {best}, seq"
    clause, parameters = where(
        {
            "run = ?": name,
            "agent = ?": agent,
            "instr(lower(title || ' ' || feedback), lower(?))": search,
            "archived <= ?": archived,
            "agent IN (SELECT value FROM json_each(?))": None if among is None else json.dumps(among),
        }
    )
    return list(ledger.rows(f"SELECT * FROM attempts{clause} ORDER BY {order} LIMIT ?", *parameters, limit))


def agents(ledger: Reader, name: str) -> list[Row]:
    """Return a run's agents. `head` is the last commit that each submitted or checked out."""
    own = "FROM attempts WHERE run = agents.run AND agent = agents.agent AND NOT archived"
    best = "max" if run(ledger, name)["direction"] == "maximize" else "min"
    query = f"""SELECT agent, island, state, reason, last_turn, head, (SELECT count(*) {own}) AS attempts,
        (SELECT {best}(score) {own} AND budget_class = 'real') AS best FROM agents WHERE run = ? ORDER BY rowid"""
    return list(ledger.rows(query, name))


def story(ledger: Reader, name: str) -> list[Row]:
    """Return every event about the thing with this id. An attempt also answers to the start of its commit."""
    if len(name) >= 7 and not ledger.has_subject(name):
        found = list(ledger.rows('SELECT id FROM attempts WHERE substr("commit", 1, ?) = ?', len(name), name))
        if len(found) == 1:
            name = found[0]["id"]
    return ledger.story(name)


def count_pending(ledger: Reader) -> int:
    query = "SELECT count(*) FROM work JOIN attempts ON run = work.id WHERE state = 'running' AND status = 'pending'"
    return int(ledger.value(query))


def attempt(ledger: Reader, name: str) -> Row:
    """Return an attempt, by id or by the start of its commit. `parent` is the attempt that it was built on."""
    query = """SELECT *, (SELECT id FROM attempts WHERE run = own.run AND "commit" = own.base) AS parent
        FROM attempts AS own WHERE id = ?"""
    if row := ledger.row(query, story(ledger, name)[0]["data"]["id"]):
        return row
    raise BadInput(f"{name} is not an attempt")


def headings(ledger: Reader, name: str) -> Iterator[Row]:
    """Yield a run's attempts without their feedback, newest first."""
    query = """SELECT id, agent, "commit", base, title, time, status, score, archived, budget_class FROM attempts
        WHERE run = ? ORDER BY seq DESC"""
    return ledger.rows(query, name)


def bases(ledger: Reader, name: str) -> dict[str, str]:
    """Return the base of each commit that was submitted to a run, oldest first."""
    return dict(ledger.database.execute('SELECT "commit", base FROM attempts WHERE run = ? ORDER BY seq', (name,)))


def scores(ledger: Reader, name: str) -> list[tuple[str, str, str, float]]:
    """Return the id, agent, time and score of each attempt that counts, oldest first."""
    query = """SELECT id, agent, time, score FROM attempts
        WHERE run = ? AND score IS NOT NULL AND budget_class = 'real' AND NOT archived ORDER BY seq"""
    return ledger.database.execute(query, (name,)).fetchall()


def shared_files(ledger: Reader, name: str, limit: int) -> list[Row]:
    """Return the latest version of each of a run's notes and shared skills, newest first."""
    run(ledger, name)
    query = """SELECT agent, island, kind, path, blob, size, time, number, max(seq) AS seq FROM shared WHERE run = ?
        GROUP BY island, kind, agent, path HAVING blob IS NOT NULL ORDER BY seq DESC, number LIMIT ?"""
    return list(ledger.rows(query, name, limit))


def shared_file(ledger: Reader, name: str, blob: str) -> Row:
    """Return the `agent` and `path` of a version of a note or shared skill."""
    if found := ledger.row("SELECT agent, path FROM shared WHERE run = ? AND blob = ? LIMIT 1", name, blob):
        return found
    raise NotFound(f"{name} has no such note")
