"""`appliance swarm`: creating one, talking to it and looking at it."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from appliance.cli import forks, options, output, verbs, waiting
from appliance.cli.client import Client
from appliance.cli.forks import KeyFile, Swarm
from appliance.cli.options import Command, Groups, Json, PolicyName
from appliance.errors import BadInput
from appliance.swarms import SWARM

Row = dict[str, Any]


def create(
    snapshot: Annotated[str, typer.Argument(metavar="SNAPSHOT", help="A folder, or actor-refiner or assistant.")],
    name: Annotated[str | None, typer.Option(help="By default, the Snapshot's.")] = None,
    policy: PolicyName = None,
    key: KeyFile = None,
    as_json: Json = False,
) -> None:
    """Start a swarm from a Snapshot, and sign its first Revision."""
    from appliance.cli import approver

    client = Client()
    own = approver.Key.open(key)
    place = os.path.abspath(snapshot) if "/" in snapshot or os.path.exists(snapshot) else snapshot
    body = {"snapshot": place, "name": name, "owner": own.as_owner(), **options.policy_choice(policy)}
    made = client.job("POST", "swarms", body=body)
    review = client.ask("GET", "swarms", made["name"], "forks", made["fork"])
    if not as_json:
        approver.present(review, diffs=False)
    result = {"revision": None, "signed": [], "needed": review["needed"]}
    if own.public in review["keys"]:
        result |= approver.sign(client, made["name"], review, own)
    output.report(as_json, made | result, f"\nCreated {made['name']}. {forks.approval_status(result, review)}")


def list_(as_json: Json = False) -> None:
    """List the swarms."""
    verbs.show_list(SWARM, ("name", "state", "revision", "agents", "description"), as_json)


def show(
    swarm: Swarm, fork: Annotated[str | None, typer.Argument(metavar="[FORK]")] = None, as_json: Json = False
) -> None:
    """Describe a swarm and compare its Forks, or show all that one Fork would change."""
    found = Client().ask("GET", "swarms", swarm, *(("forks", fork) if fork else ()))
    if not fork:
        found["queue"] = waiting.of(found["id"])
    if as_json:
        output.emit(found)
        return
    if fork:
        from appliance.cli import approver

        approver.present(found)
        output.say(f"\nTo sign it: {found['command']}" if found["status"] == "open" else f"\nIt was {found['status']}.")
        return
    output.fields({key: found[key] for key in ("name", "description", "state", "revision", "port", "tokens", "usd")})
    waiting.show(found["queue"])
    for each in (*found["agents"], *found["plugins"]):
        each |= {key: str(each[key] or "")[:12] for key in ("head", "commit", "draft") if key in each}
    for each in found["forks"]:
        each["passed"] = f"{each['passed']} of {each['tests']}" if each["tested"] else "not run"
    for title, key, columns in (
        ("Agents", "agents", ("id", "harness", "model", "head", "state", "waiting", "reason")),
        ("Plugins", "plugins", ("id", "mode", "commit", "draft", "state", "reason")),
        ("Proposals", "proposals", ("id", "author", "base", "time")),
        ("Forks", "forks", ("id", "source", "status", "frontier", "passed", "score", "tokens", "usd")),
        ("Commits kept from turns that did not count, for `export --from TURN`", "kept", ("time", "agent", "turn")),
        ("Runaway exchanges that were bounded", "limits", ("time", "scope", "limit", "reason")),
    ):
        if found[key]:
            output.say(f"\n{title}")
            output.table(found[key], columns)


def summarize(event: Row) -> str:
    data = event["data"]
    if event["type"] == "communication.sent":
        texts = (str(part.get("text") or part.get("note") or part.get("type")) for part in data["content"])
        return f"{data['from']} to {', '.join(data['to'])}: {' '.join(texts)}"
    keys = (
        "authoredBy",
        "sourceId",
        "agentId",
        "pluginId",
        "testId",
        "outcome",
        "verdict",
        "message",
        "failure",
        "reason",
        "detail",
    )
    return " ".join(str(data[key]) for key in keys if data.get(key))


def show_events(found: list[Row]) -> None:
    rows = (each | {"scope": each["scope"].get("forkId", "main"), "what": summarize(each)} for each in found)
    output.table(rows, ("seq", "scope", "id", "type", "what"), "No events.", 160)


def events(
    swarm: Swarm,
    scope: Annotated[str | None, typer.Option(metavar="main|FORK")] = None,
    after: Annotated[int | None, typer.Option(metavar="SEQ", min=0, help="By default, the newest.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1000)] = 50,
    as_json: Json = False,
) -> None:
    """List a swarm's messages, turns, commits and decisions."""
    found = Client().ask("GET", "swarms", swarm, "events", scope=scope, after=after, limit=limit)
    if as_json:
        output.emit(found)
    else:
        show_events(found)


def send(
    swarm: Swarm,
    text: str,
    to: Annotated[
        list[str] | None, typer.Option(metavar="AGENT", help="By default, the chat plugin or the first agent.")
    ] = None,
    fork: Annotated[str | None, typer.Option(help="Send it there, and not to Main.")] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until the agents are idle, and show what they did.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Send a message."""
    client = Client()
    sent = client.ask("POST", "swarms", swarm, "messages", body={"text": text, "to": to or [], "fork": fork})
    if not wait:
        output.report(as_json, sent, f"Sent. `appliance swarm events {swarm}` shows what comes of it.")
        return
    client.job("GET", "swarms", swarm, "idle", fork=fork)
    found = client.ask("GET", "swarms", swarm, "events", scope=fork or "main", after=sent["after"], limit=1000)
    is_chat = bool(found) and found[0]["actor"] == "plugin/chat"
    lines = client.ask("GET", "swarms", swarm, "chat") if is_chat else []
    replies = lines[max((at for at, each in enumerate(lines) if each["direction"] == "in"), default=0) + 1 :]
    if as_json:
        output.emit(sent | {"events": found, "replies": replies})
        return
    show_events(found)
    _show_chat(replies)


def _show_chat(lines: list[Row]) -> None:
    for line in lines:
        output.block(f"{'You' if line['direction'] == 'in' else 'The swarm'}, {line['at']}", line["text"])


def chat(swarm: Swarm, as_json: Json = False) -> None:
    """Read the conversation in the chat plugin."""
    lines = Client().ask("GET", "swarms", swarm, "chat")
    if as_json:
        output.emit(lines)
    elif lines:
        _show_chat(lines)
    else:
        output.say("No messages yet.")


def secret(
    swarm: Swarm,
    plugin: str,
    name: str,
    remove: Annotated[bool, typer.Option("--remove")] = False,
    as_json: Json = False,
) -> None:
    """Give one plugin a secret, read from stdin, and restart it."""
    from getpass import getpass

    if remove:
        value = None
    elif sys.stdin.isatty():
        value = getpass(f"{name}: ")
    else:
        value = sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()
    if value == "":
        raise BadInput("the secret is empty; give it on stdin")
    held = Client().ask("PUT", "swarms", swarm, "plugins", plugin, "secrets", body={"name": name, "value": value})
    output.report(as_json, held, f"{plugin} has {', '.join(held['secrets']) or 'no secrets'}.")


def listen(
    swarm: Swarm,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any that is free.")] = 0,
    close: Annotated[bool, typer.Option("--close")] = False,
    as_json: Json = False,
) -> None:
    """Take webhooks for a swarm's plugins on a port of 127.0.0.1."""
    found = Client().ask("PUT", "swarms", swarm, "port", body={"port": None if close else port})
    output.report(as_json, found, "Closed." if close else f"POST to http://127.0.0.1:{found['port']}/PLUGIN")


def export(
    swarm: Swarm,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="ID", help="A Revision, proposal, Fork, or turn whose commits were kept."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a Snapshot of Main as it is now. It has no secrets, mail or plugin state."""
    import stat
    from base64 import b64decode

    from sandbox import trees

    if folder.exists():
        raise BadInput(f"{folder} exists; name a new folder")
    with trees.building(folder.absolute()) as draft:

        def write(entry: Row) -> None:
            if stat.S_ISDIR(entry["mode"]):
                trees.make_folder(draft / entry["path"])
            else:
                trees.write(draft / entry["path"], b64decode(entry["content"]), executable=bool(entry["mode"] & 0o100))

        Client().job("GET", "swarms", swarm, "export", called=folder.absolute().name, source=source, on_message=write)
    output.report(as_json, {"snapshot": str(folder)}, f"Wrote {folder}.")


COMMANDS: list[Command] = []
GROUPS: Groups = verbs.group(
    SWARM,
    *(create, list_, show, send, chat, events),
    *(forks.propose, forks.fork, forks.test, forks.approve, forks.deny, forks.revisions),
    *(secret, listen, export),
)
