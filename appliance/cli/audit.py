"""`appliance audit`."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from appliance.cli import lazy, output
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json
from appliance.errors import BadInput
from appliance.home import Home

Run = Annotated[str | None, typer.Option(metavar="ID")]
Turn = Annotated[str | None, typer.Option(metavar="ID")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="agent-1, or RUN/agent-1.")]
ModelGlob = Annotated[str | None, typer.Option(metavar="GLOB")]
Time = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="2027-01-02T15:00 (UTC, unless it has an offset), or an age such as 2h."),
]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Go on printing as more is recorded, a line each.")]
CALL_COLUMNS = (
    "id",
    "time",
    "principal",
    "model",
    "verdict",
    "input",
    "output",
    "cache_read",
    "cache_write",
    "usd",
    "note",
)


def _parse_time(text: str | None) -> str | None:
    if text is None:
        return None
    from appliance.ledger.writer import timestamp
    from appliance.policy.units import parse_duration

    try:
        if text[-1:].islower():
            return timestamp(datetime.now(UTC) - timedelta(seconds=parse_duration(text)))
        moment = datetime.fromisoformat(text)
        return timestamp(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is neither a time such as 2027-01-02T15:00 nor an age such as 2h") from None


def _filters(run: str | None, since: str | None, until: str | None, **others: str | None) -> dict[str, Any]:
    if run:
        lazy.ledger().work(run)
    return {"run": run, "since": _parse_time(since), "until": _parse_time(until), **others}


def events(
    run: Run = None,
    kind: Annotated[str | None, typer.Option("--type", metavar="GLOB", help="Such as 'egress.*'.")] = None,
    follow: Follow = False,
    as_json: Json = False,
) -> None:
    """List events."""
    ledger = lazy.ledger()
    if run:
        ledger.work(run)
    if as_json and not follow:
        output.emit_each(line.decode() for line in ledger.lines(run=run, kind=kind))
        return
    found: Iterable[dict[str, Any]] = ledger.events(run=run, kind=kind)
    if follow:
        del ledger  # an open snapshot would keep the write-ahead log growing
        found = Client().lines("GET", "events", run=run, type=kind, follow=True)
    event = None
    for event in found:
        output.report(as_json, event, output.event_line(event))
    if kind and not event:
        output.note(f"No event has a type that matches {kind}.")


def calls(
    run: Run = None,
    agent: Agent = None,
    turn: Turn = None,
    model: ModelGlob = None,
    verdict: Literal["allowed", "denied"] | None = None,
    since: Time = None,
    until: Time = None,
    grep: Annotated[str | None, typer.Option(metavar="TEXT", help="In the request or the answer.")] = None,
    form: Annotated[Literal["table", "jsonl", "csv", "ocsf"], typer.Option("--format")] = "table",
    follow: Follow = False,
    as_json: Json = False,
) -> None:
    """List model calls, allowed and denied."""
    from appliance.cli import formats

    filters = _filters(run, since, until, agent=agent, turn=turn, model=model, verdict=verdict)
    nothing = "No calls."
    if grep is not None and (count := lazy.ledger().count_without_bodies(**filters)):
        output.note(f"Not searched: {count} calls whose bodies were purged, or not kept under `bodies: digests`.")
        nothing = "No match in the calls that could be searched."
    filters["grep"] = grep
    found = _followed(filters) if follow else lazy.ledger().calls(**filters)
    if form != "table" or (as_json and follow):
        formats.WRITERS["jsonl" if form == "table" else form](found)
    elif as_json:
        output.emit_each(map(json.dumps, found))
    elif follow:
        for row in map(_call_row, found):
            output.say("  ".join(output.cell(row[column]) for column in CALL_COLUMNS))
    else:
        output.table(map(_call_row, found), CALL_COLUMNS, nothing)


def _call_row(call: dict[str, Any]) -> dict[str, Any]:
    if call["verdict"] != "denied":
        note = "estimated" if call["estimated"] else ""
    elif call["count"] > 1:
        note = f"{call['count']} times: {call['reason']}"
    else:
        note = call["reason"]
    return {**call, **call["usage"], "time": call["time"][:19], "note": note}


def _followed(filters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each call once it has ended."""
    for event in Client().lines("GET", "events", run=filters["run"], type="call.[de]*", follow=True):
        yield from list(lazy.ledger().calls(call=event["data"]["id"], **filters))


def usage(
    by: Annotated[
        str, typer.Option(help="Any of run, agent, turn, model, provider, verdict and day, with commas.")
    ] = "agent,model",
    run: Run = None,
    agent: Agent = None,
    turn: Turn = None,
    model: ModelGlob = None,
    since: Time = None,
    until: Time = None,
    as_json: Json = False,
) -> None:
    """Total the tokens and the money."""
    from appliance.gateway.calls import groups_in
    from appliance.gateway.tables import USAGE

    groups = groups_in(by)
    totals = lazy.ledger().usage(groups, **_filters(run, since, until, agent=agent, turn=turn, model=model))
    if as_json:
        output.emit(totals)
    else:
        output.table(totals, (*groups, "calls", "denied", *USAGE, "usd", "estimated", "unpriced"), "No calls.")


def checkpoint(as_json: Json = False) -> None:
    """Print the latest signed checkpoint. Kept elsewhere, it lets `verify --since` detect truncation."""
    note = lazy.ledger().checkpoint()
    output.report(as_json, {"checkpoint": note, "size": int(note.split("\n")[1])}, note.removesuffix("\n"))


def key(
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace it first. The old one endorses the new.")] = False,
    as_json: Json = False,
) -> None:
    """Print the public key that verifies the ledger and receipts."""
    public = Client().ask("POST", "key")["key"] if rotate else lazy.ledger().public_key()
    output.report(as_json, {"key": public}, public.rstrip())


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    bodies: Annotated[bool, typer.Option("--bodies", help="With every kept request, answer and log.")] = False,
    as_json: Json = False,
) -> None:
    """Copy the ledger to a folder that can be verified anywhere."""
    from appliance.cli.ledger import export_to

    count = export_to(Home(), folder, bodies=bodies)
    output.report(as_json, {"events": count, "folder": str(folder)}, f"Exported {count} events to {folder}.")


def verify(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="An export. By default, this appliance's ledger.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="PUB", exists=True, dir_okay=False, help="A public key that you kept.")
    ] = None,
    since: Annotated[
        Path | None,
        typer.Option(metavar="CHECKPOINT", exists=True, dir_okay=False, help="An earlier checkpoint that you kept."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that nothing in the ledger was changed, dropped or reordered."""
    from tempfile import TemporaryDirectory

    from appliance.cli.ledger import export_to
    from appliance.ledger.verify import verify_export, verify_home

    kept = [path.read_text("utf-8-sig", "replace") if path else None for path in (key, since)]
    if folder:
        report = verify_export(folder, *kept)
    elif (home := Home()).is_shared:  # checked on this side of the socket, so the supervisor need not be believed
        with TemporaryDirectory() as copy:
            export_to(home, Path(copy), bodies=False)
            report = verify_export(Path(copy), *kept)
    else:
        report = verify_home(lazy.ledger(), *kept)
    if report.ok:
        verdict = f"Verified: {report.events} events and {report.blobs} blobs of {report.origin}."
        if report.revisions:
            verdict += f" Approved Revisions: {report.revisions}."
    else:
        verdict = f"FAILED: {report.problem}."
    output.report(as_json, vars(report), "\n".join([verdict, *(f"Note: {warning}." for warning in report.warnings)]))
    raise typer.Exit(not report.ok)


def purge(
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A call, turn or attempt, or work that has ended.")
    ] = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Such as 30d.")] = None,
    as_json: Json = False,
) -> None:
    """Delete bodies and logs, on the record. The ledger still verifies.

    Given a run, swarm, ask or workflow, this also deletes its prompts, messages, patches and files, for good.
    """
    if older_than and older_than.isdigit():
        raise BadInput(f"give the age a unit, such as {older_than}d")
    done = Client().ask("POST", "purge", body={"id": name, "older_than": older_than})
    text = f"Purged {done['purged']} bodies and logs."
    if done["work"]:
        text = f"Purged {done['work']}: its prompts, messages and files, and {done['purged']} bodies and logs."
    output.report(as_json, done, "\n".join([text, *(f"NOT removed: {each}" for each in done["kept"])]))
    raise typer.Exit(bool(done["kept"]))


def hold(
    reason: Annotated[str, typer.Argument()] = "no reason given",
    lift: Annotated[bool, typer.Option("--lift", help="End the hold.")] = False,
    as_json: Json = False,
) -> None:
    """Block all purging, by hand or by retention."""
    done = Client().ask("DELETE", "hold") if lift else Client().ask("PUT", "hold", body={"reason": reason})
    output.report(
        as_json, done, "The hold is lifted." if lift else "Nothing can be purged until `appliance audit hold --lift`."
    )


COMMANDS: list[Command] = []
GROUPS: Groups = {
    "audit": (
        "Read, export and verify the ledger.",
        [events, calls, usage, checkpoint, key, export, verify, purge, hold],
    )
}
