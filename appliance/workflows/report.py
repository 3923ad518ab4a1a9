"""What the ledger says of asks and workflows."""

import asyncio
import json
from contextlib import suppress

from appliance import workers
from appliance.errors import NotFound
from appliance.home import Home
from appliance.ledger import bodies
from appliance.ledger.reader import Reader, Row
from appliance.ledger.writer import Ledger
from appliance.workflows import questions
from appliance.workflows.agents import last_reply
from appliance.workflows.children import tokens_of
from appliance.workflows.history import History

ASKS = "SELECT id, mode, harness, substr(prompt, 1, 2000) AS prompt, state, detail, started, ended FROM asks"
WORKFLOWS = """SELECT id, name, code, detail, phase, started, ended,
    iif((SELECT 1 FROM questions WHERE run = workflows.id AND open), 'waiting', state) AS state,
    (SELECT count(*) FROM children WHERE run = workflows.id) AS children FROM workflows"""


def kind_of(name: str) -> str:
    return "ask" if name.startswith("ask-") else "workflow"


def row(ledger: Reader, name: str, kind: str | None = None) -> Row:
    kind = kind or kind_of(name)
    if found := ledger.row(f"SELECT * FROM {kind}s WHERE id = ?", name):
        return found
    raise NotFound(f"there is no {kind} {name}; `appliance {'asks' if kind == 'ask' else kind} list` shows them")


def planned(ledger: Reader, name: str) -> Row:
    """What it was last started or resumed with."""
    return dict(ledger.event(row(ledger, name)["planned"])["data"])


def span(ledger: Reader, name: str, child: int | None = None) -> tuple[str, str]:
    """The commits that its patch leads from and to."""
    before, principal = planned(ledger, name)["setup"]["seed"], f"{name}/agent"
    if child is not None:
        principal = f"{name}/child-{child}"
        if not (before := ledger.value("SELECT base FROM children WHERE principal = ?", principal)):
            raise NotFound(f"{name} has no child {child}")
    elif kind_of(name) == "workflow":
        return before, row(ledger, name)["commit"] or before
    return before, ledger.value('SELECT "commit" FROM replies WHERE principal = ?', principal) or before


async def _work_of(home: Home, ledger: Reader, name: str) -> Row:
    """`patch` is None if it is too large for JSON, is not UTF-8, or has been collected."""
    before, after = span(ledger, name)
    found: Row = {"changed": [], "patch": None}
    with suppress(NotFound):
        history = History.of(home, name)
        paths, text = await workers.run(history.summary, before, after, limits=workers.BULK)
        found = {"changed": paths, "patch": None if text is None else text.decode()}
    totals = "total(input + output + cache_read + cache_write), total(usd)"
    tokens, usd = ledger.database.execute(f"SELECT {totals} FROM calls WHERE run = ?", (name,)).fetchone()
    drafts = list(
        ledger.rows("SELECT id, state FROM drafts WHERE run = ? AND state != 'superseded' ORDER BY seq", name)
    )
    return found | {"tokens": int(tokens), "usd": usd, "drafts": drafts}


async def ask(home: Home, ledger: Reader, name: str) -> Row:
    work, found = await _work_of(home, ledger, name), row(ledger, name, "ask")
    # While its last request is unanswered, an earlier answer must not pass for the answer to that.
    is_waiting = ledger.value("SELECT 1 FROM mail WHERE recipient = ?", f"{name}/agent")
    reply = None if is_waiting else last_reply(ledger, f"{name}/agent")
    del found["planned"]
    return (
        found | work | {"answer": reply and reply.answer, "draft": work["drafts"][-1]["id"] if work["drafts"] else None}
    )


def _log_of(home: Home, name: str, after: int) -> list[str]:
    with bodies.snapshot(home.ledger) as ledger:
        return [event["data"]["text"] for event in ledger.events(run=name, kind="workflow.logged", after=after)]


async def workflow(home: Home, ledger: Ledger, name: str) -> Row:
    work, last = await _work_of(home, ledger, name), row(ledger, name, "workflow")["last"]
    found = ledger.row(f"{WORKFLOWS} WHERE id = ?", name) or {}
    ended = list(ledger.events(subject=name, kind="workflow.ended"))[-1:] if found["ended"] else []
    await ledger.settled()
    digests = ended[0]["blobs"] if ended else {}
    kept = await workers.run(bodies.by_digest, home.ledger, digests) if digests else {}
    log = await asyncio.to_thread(_log_of, home, name, last)
    query = "SELECT number, principal, label, phase, state, detail FROM children WHERE run = ? ORDER BY number"
    return (
        found
        | work
        | {
            "result": json.loads(kept.get("result") or "null"),
            "output": (kept.get("stdout", b"") + kept.get("stderr", b"")).decode(errors="replace"),
            "children": [
                each | {"tokens": tokens_of(ledger, each["principal"])} for each in list(ledger.rows(query, name))
            ],
            "log": log,
            "since": last,
            "questions": questions.of(ledger, name),
        }
    )
