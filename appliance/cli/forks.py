"""`appliance swarm`: from a proposal, through a Fork, to a Revision."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from appliance.cli import options, output
from appliance.cli.client import Client
from appliance.cli.options import Json, PolicyName
from appliance.errors import BadInput, Failure

Swarm = Annotated[str, typer.Argument(metavar="SWARM")]
Fork = Annotated[str | None, typer.Argument(metavar="[FORK]", help="Needed if more than one is open.")]
Frontier = Annotated[
    int | None, typer.Option(metavar="SEQ", help="Refuse if the Fork or Main has changed since this event.")
]
KeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="APPLIANCE_KEY", help="Your Ed25519 SSH key. By default, one is made for you."),
]


def _chosen(client: Client, swarm: str, fork: str | None) -> str:
    found = (
        [fork]
        if fork
        else [each["id"] for each in client.ask("GET", "swarms", swarm)["forks"] if each["status"] == "open"]
    )
    if len(found) != 1:
        raise BadInput(
            f"name one of {', '.join(found)}" if found else f"no Fork is open; `appliance swarm fork {swarm}` makes one"
        )
    return found[0]


def approval_status(result: dict[str, Any], review: dict[str, Any]) -> str:
    if result["revision"]:
        return f"{result['revision']} is active."
    return f"It has {len(result['signed'])} of {result['needed']} signatures. Approvers sign with: {review['command']}"


def _folders(pairs: list[str] | None) -> dict[str, str]:
    if odd := [pair for pair in pairs or () if "=" not in pair]:
        raise BadInput(f"{odd[0]!r}: write it as ID=FOLDER")
    return {
        name: os.path.abspath(os.path.expanduser(folder))
        for name, _, folder in (pair.partition("=") for pair in pairs or ())
    }


def propose(
    swarm: Swarm,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A whole Definition, as JSON.")],
    workspace: Annotated[list[str] | None, typer.Option(metavar="AGENT=FOLDER", help="Of an added agent.")] = None,
    plugin: Annotated[list[str] | None, typer.Option(metavar="ID=FOLDER", help="Pin these files.")] = None,
    as_json: Json = False,
) -> None:
    """Propose a Definition yourself, as an agent can."""
    from appliance.swarms.written import read

    body = {"proposal": read(file).data, "workspaces": _folders(workspace), "plugins": _folders(plugin)}
    made = Client().job("POST", "swarms", swarm, "proposals", body=body)
    output.report(as_json, made, f"Recorded. Try it with: appliance swarm fork {swarm} {made['proposal']}")


def fork(
    swarm: Swarm,
    source: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A proposal or Revision. By default, the newest.")
    ] = None,
    policy: PolicyName = None,
    keep_edits: Annotated[
        bool | None,
        typer.Option(
            "--keep-edits/--drop-edits",
            help="What approval does with the agents' commits since ID. A rollback drops them by default.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a trial copy of a proposal or a Revision. Approving one of an earlier Revision rolls back."""
    body = {"source": source, "keep_edits": keep_edits, **options.policy_choice(policy)}
    made = Client().job("POST", "swarms", swarm, "forks", body=body)
    output.report(as_json, made, f"Forked {made['source']}. Test it with: appliance swarm test {swarm} {made['fork']}")


def test(
    swarm: Swarm,
    fork: Fork = None,
    only: Annotated[str | None, typer.Option(metavar="TEST")] = None,
    as_json: Json = False,
) -> None:
    """Run a Fork's tests. Exits with 1 if any fails."""
    from appliance.cli import approver

    client = Client()
    results = client.job("POST", "swarms", swarm, "forks", _chosen(client, swarm, fork), "tests", only=only)
    if as_json:
        output.emit(results)
    else:
        approver.show_tests(results)
    raise typer.Exit(0 if all(each["passed"] for each in results) else 1)


def approve(
    swarm: Swarm,
    fork: Fork = None,
    frontier: Frontier = None,
    key: KeyFile = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Sign without being asked.")] = False,
    as_json: Json = False,
) -> None:
    """See what a Fork changes, and sign it. With enough signatures it becomes the active Revision."""
    from appliance.cli import approver

    client = Client()
    review = client.ask("GET", "swarms", swarm, "forks", _chosen(client, swarm, fork))
    if review["status"] != "open":
        raise Failure(f"{review['id']} has already been {review['status']}")
    if frontier not in (None, review["frontier"]):
        raise Failure(
            f"{review['id']}, or what it would replace, has moved on from event {frontier} to {review['frontier']}; "
            "inspect it again"
        )
    own = approver.Key.open(key)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        approver.present(review)
    if not yes:
        print(f"\nSign this with {own.path}? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("nothing was signed; answer y, or give --yes")
    result = approver.sign(client, swarm, review, own)
    output.report(as_json, result, approval_status(result, review))


def deny(
    swarm: Swarm, fork: Fork = None, frontier: Frontier = None, reason: str | None = None, as_json: Json = False
) -> None:
    """Close a Fork, leaving Main as it is."""
    client = Client()
    body = {"frontier": frontier, "reason": reason}
    result = client.ask("POST", "swarms", swarm, "forks", _chosen(client, swarm, fork), "denial", body=body)
    output.report(as_json, result, f"Denied {result['fork']}.")


def revisions(swarm: Swarm, as_json: Json = False) -> None:
    """List a swarm's Revisions, oldest first."""
    found = Client().ask("GET", "swarms", swarm, "revisions")
    if as_json:
        output.emit(found)
        return
    for each in found:
        each["approvers"] = ", ".join(each["approvers"])
        if each["sharesAccount"]:
            each["approvers"] += " (on the supervisor's account)"
        if each["active"]:
            each["id"] += " *"
    output.table(found, ("id", "parent", "source", "time", "approvers"), "No Revisions yet.")
