"""The verbs that every kind of work has. A kind's own module may give a fuller one of the same name."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from appliance.cli import output, waiting
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json, name_of
from appliance.errors import Failure
from appliance.kinds import Kind

Event = dict[str, Any]
Id = Annotated[str, typer.Argument(metavar="ID")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="By default, every agent.")]


def group(kind: Kind, *own: Command) -> Groups:
    """Return the kind's group of commands: its own, and then each common verb that they do not replace."""
    names = set(map(name_of, own))
    return {kind.command: (kind.about, [*own, *(verb for verb in _common(kind) if name_of(verb) not in names)])}


def _common(kind: Kind) -> list[Command]:
    def list_(as_json: Json = False) -> None:
        """List them, oldest first."""
        show_list(kind, ("id", "state", "started", "title"), as_json)

    def show(name: Id, as_json: Json = False) -> None:
        """Describe one."""
        found = describe(kind, name)
        if as_json:
            output.emit(found)
        else:
            output.fields(found | {"queue": None})
            waiting.show(found["queue"])

    def watch(name: Id, as_json: Json = False) -> None:
        """Follow its events until it ends. Ctrl-C leaves it running."""
        work = Client().ask("GET", "work", describe(kind, name)["id"])
        if not work["ended"]:
            for event in events(Client(), kind, work["id"], work["planned"] - 1):
                output.note(output.event_line(event))
        work = Client().ask("GET", "work", work["id"])
        output.report(as_json, work, f"{work['id']} has ended: {work['code'] or work['state']}. {work['detail']}")
        raise typer.Exit(work["state"] == "failed")

    def send(name: Id, text: str, agent: Agent = None, as_json: Json = False) -> None:
        """Send its agents a message."""
        sent = Client().ask("POST", kind.path, name, "mail", body={"text": text, "agent": agent})
        output.report(as_json, sent, f"Sent to {', '.join(sent['to'])}.")

    def stop(name: Id, as_json: Json = False) -> None:
        """Stop it now. Its files and mail are kept, and it can be resumed."""
        output.report(as_json, Client().ask("POST", kind.path, name, "stop"), f"Stopped {name}.")

    def resume(name: Id, as_json: Json = False) -> None:
        """Go on with it from where it ended."""
        output.report(as_json, Client().resume(kind.path, name), f"Resumed {name}.")

    def rm(name: Id, as_json: Json = False) -> None:
        """Remove its files, so that it cannot be resumed. The ledger keeps its record."""
        output.report(as_json, Client().ask("DELETE", kind.path, name), f"Removed {name}.")

    return [list_, show, watch, send, stop, resume, rm]


def show_list(kind: Kind, columns: tuple[str, ...], as_json: bool) -> None:
    found = Client().ask("GET", kind.path)
    if as_json:
        output.emit(found)
    else:
        rows = (each | {"started": each["started"][:19], "state": output.state(each)} for each in found)
        output.table(rows, columns, f"No {kind.path} yet.", 70)


def describe(kind: Kind, name: str) -> dict[str, Any]:
    found: dict[str, Any] = Client().ask("GET", kind.path, name)
    return found | {"queue": waiting.of(found["id"])}


def events(client: Client, kind: Kind, name: str, after: int, since: int = 0) -> Iterator[Event]:
    """Yield the work's events as they come. The last is the first one past `since` that ends it."""
    for event in client.lines("GET", "events", run=name, after=after, follow=True):
        yield event
        if event["type"] == kind.ended_event and event["seq"] > since:
            return


def follow_until_end(
    client: Client, kind: Kind, name: str, after: int, on_event: Callable[[Event], None], since: int = 0
) -> None:
    """Follow work that this command started, until it ends. Ctrl-C stops it."""
    while True:
        try:
            for event in events(client, kind, name, after, since):
                after = event["seq"]
                on_event(event)
            return
        except KeyboardInterrupt:
            output.note(f"Stopping the {kind.name}...")
            with suppress(Failure):  # it may just have ended
                client.ask("POST", kind.path, name, "stop")
