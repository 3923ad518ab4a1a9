"""The commands of `appliance skills` that decide on a Creator's work."""

from typing import Annotated, Any

import typer

from appliance.cli import output
from appliance.cli.client import Client
from appliance.cli.options import Json, PolicyName, policy_choice

Draft = Annotated[str, typer.Argument(metavar="DRAFT")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace skills of the same name.")]
AsOf = Annotated[
    int | None,
    typer.Option(metavar="SEQ", min=0, help="Replace no skill that changed after this event. By default, your review."),
]


def _names(draft: dict[str, Any]) -> str:
    return ", ".join(skill["name"] for skill in draft["skills"])


def drafts(as_json: Json = False) -> None:
    """List drafts."""
    found = Client().ask("GET", "skills", "drafts")
    rows = (each | {"skills": _names(each), "time": each["time"][:19]} for each in found)
    if as_json:
        output.emit(found)
    else:
        output.table(rows, ("id", "state", "author", "time", "skills"), "No drafts yet.")


def _describe(draft: dict[str, Any]) -> None:
    checks = (f"{each['name']}: {'passed' if each['passed'] else each['detail']}" for each in draft["checks"])
    output.fields(
        {key: draft[key] for key in ("id", "state", "author", "decided_by")}
        | {"skills": _names(draft), "replaces": ", ".join(draft.get("replaces", []))}
        | {"faults": "\n".join(draft["faults"]), "checks": "\n".join(checks)}
    )


def review(name: Draft, as_json: Json = False) -> None:
    """Show a draft: its checks, their output, and all that it would change."""
    found = Client().ask("GET", "skills", "drafts", name)
    if as_json:
        output.emit(found)
        return
    _describe(found)
    for title, text in (*found["logs"].items(), ("changes", found["diff"])):
        if text:
            output.block(title, text)
    if found["state"] == "ready":
        output.say(f"\nTo approve it: {found['command']}")


def check(name: Draft, policy: PolicyName = None, as_json: Json = False) -> None:
    """Run a draft's checks again, each in a sandbox."""
    found = Client().job("POST", "skills", "drafts", name, "check", body=policy_choice(policy))
    if as_json:
        output.emit(found)
    else:
        _describe(found)
    raise typer.Exit(found["state"] != "ready")


def approve(name: Draft, overwrite: Overwrite = False, as_of: AsOf = None, as_json: Json = False) -> None:
    """Make a draft live. Its checks must have passed."""
    done = Client().ask("POST", "skills", "drafts", name, "approve", body={"overwrite": overwrite, "as_of": as_of})
    output.report(as_json, done, f"Now live: {_names(done)}.")


def reject(name: Draft, reason: str = "", as_json: Json = False) -> None:
    """Close a draft for good."""
    done = Client().ask("POST", "skills", "drafts", name, "reject", body={"reason": reason})
    output.report(as_json, done, f"Rejected {name}.")
