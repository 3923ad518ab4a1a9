"""`appliance attempts`, `show` and `attest`."""

from pathlib import Path
from typing import Annotated

import typer

from appliance import kinds
from appliance.cli import lazy, output, waiting
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json, RunId
from appliance.errors import BadInput

LEADERBOARD = ("id", "commit", "agent", "score", "status", "title")


def leaderboard(found: list[dict[str, object]]) -> None:
    rows = (each | {"commit": str(each["commit"])[:12], "status": output.attempt_status(each)} for each in found)
    output.table(rows, LEADERBOARD, "No attempts yet.")


def attempts(
    run: RunId,
    agent: str | None = None,
    recent: Annotated[bool, typer.Option("--recent", help="Newest first.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1)] = None,
    archived: Annotated[bool, typer.Option("--all", help="With those that a rewind set aside.")] = False,
    as_json: Json = False,
) -> None:
    """List a run's attempts, best first."""
    found = lazy.ledger().attempts(run, agent=agent, recent=recent, limit=limit or -1, archived=archived)
    if as_json:
        output.emit(found)
    else:
        leaderboard(found)


def show(
    name: Annotated[str, typer.Argument(metavar="ID")],
    diff: Annotated[bool, typer.Option("--diff", help="With an attempt's changes.")] = False,
    as_json: Json = False,
) -> None:
    """Describe anything that has an id: work of any kind, an attempt, turn, sandbox or call."""
    from appliance.ledger import transcript

    ledger = lazy.ledger()
    story = ledger.story_of(name)
    first = story[0]
    kind = story[0]["type"].partition(".")[0]
    facts = {"id": None, "run": first["run"], "actor": first["actor"], "time": first["time"]}
    for event in story:
        facts |= event["data"]
    if kind in kinds.by_name() and first["run"] == facts["id"]:
        work = ledger.work(facts["id"])
        facts |= {key: work[key] for key in ("kind", "state", "code", "detail", "ended")}
    kept = ledger.blobs_of(facts["id"])
    texts = {label: content.decode(errors="replace") for label, content in kept.items()}
    facts["purged"] = [label for event in story for label in event["blobs"] if label not in kept]
    if kind == "run":
        facts["reason"] = facts["code"] or "running"
        facts["agents"] = ledger.agents(facts["id"])
    queue = waiting.of(facts["id"]) if kind in (*kinds.by_name(), "exec") else []
    if diff:
        texts["diff"] = Client().ask("GET", "attempts", facts["id"])["diff"]
    if as_json:
        output.emit(facts | {"queue": queue, "texts": texts, "events": [event["seq"] for event in story]})
        return

    if kind == "run":
        show_run(facts["id"])
        return
    observed = facts.pop("observed", {})
    output.fields(facts | observed)
    waiting.show(queue)
    sections = (
        transcript.conversation(kept.get("request", b""), kept.get("response", b""))
        if kind == "call"
        else texts.items()
    )
    for title, text in sections:
        output.block(title, text)


def show_run(name: str) -> None:
    ledger = lazy.ledger()
    work = ledger.work(name)
    state = output.state(work | {"state": work["code"] or work["state"]})
    output.fields(
        {"id": name, "task": work["title"], "started": work["started"], "state": state, "detail": work["detail"]}
    )
    output.say()
    output.table(ledger.agents(name), ("agent", "island", "state", "attempts", "best", "last_turn", "reason"))
    waiting.show(waiting.of(name))
    output.say()
    leaderboard(ledger.attempts(name, limit=10))


def attest(
    name: Annotated[str, typer.Argument(metavar="ID", help="An attempt or a Revision.")],
    out: Annotated[Path, typer.Option(metavar="DIR")],
    as_json: Json = False,
) -> None:
    """Sign a receipt for a score or a Revision, which cosign can verify offline."""
    if (out / "subject.json").exists():
        raise BadInput(f"{out} already holds a receipt")
    files = Client().ask("POST", "receipts", name)
    out.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (out / file).write_bytes(text.encode())
    output.report(as_json, {"files": [str(out / file) for file in files]}, f"Wrote {', '.join(files)} in {out}.")


COMMANDS: list[Command] = [attempts, show, attest]
GROUPS: Groups = {}
