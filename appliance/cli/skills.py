"""`appliance skills`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from appliance.cli import drafts, output
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json, PolicyName, policy_choice
from appliance.errors import BadInput

Mode = Annotated[Literal["researcher", "creator"] | None, typer.Option(help="Only what this mode may see.")]
Ref = Annotated[str | None, typer.Option(metavar="REV", help="A branch, tag or commit.")]
Force = Annotated[bool, typer.Option("--force", help="Resolve conflicts in the library's favour, with a backup.")]


def import_(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="A skill, or a folder of them.")],
    overwrite: drafts.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Add skills to the store: all of them, or none and a list of every fault."""
    paths = [os.path.abspath(each.parent if each.name == "SKILL.md" else each) for each in folders]
    done = Client().job("POST", "skills", body={"folders": paths, "overwrite": overwrite})
    for warning in done["warnings"]:
        output.note(f"warning: {warning}")
    names = [each["name"] for each in done["skills"]]
    output.report(as_json, done, f"Imported {_abbreviate(names)}.")


def _abbreviate(names: list[str]) -> str:
    shown = ", ".join(names[:20])
    return f"{shown} and {len(names) - 20} more" if len(names) > 20 else shown


def list_(mode: Mode = None, as_json: Json = False) -> None:
    """List the skills in the store."""
    found = Client().ask("GET", "skills", mode=mode)
    rows = (each | {"digest": each["digest"][:12]} for each in found)
    columns = ("name", "role", "digest", "library", "description")
    if as_json:
        output.emit(found)
    else:
        output.table(rows, columns, "No skills yet.", 70)


def search(
    words: Annotated[list[str], typer.Argument(metavar="TEXT...")],
    mode: Mode = None,
    limit: int = 10,
    as_json: Json = False,
) -> None:
    """Find skills and sub-skills, best first."""
    found = Client().ask("GET", "skills", "search", q=os.fsencode(" ".join(words)), mode=mode, limit=limit)
    if as_json:
        output.emit(found)
    else:
        output.table(found, ("name", "role", "description"), "No skill matches.")


def show(
    name: str,
    digest: Annotated[str | None, typer.Argument(help="An earlier version.")] = None,
    as_json: Json = False,
) -> None:
    """Print a skill's SKILL.md, and list its files."""
    found = Client().ask("GET", "skills", "named", name, digest=digest)
    if as_json:
        output.emit(found)
        return
    output.fields(
        {key: found[key] for key in ("name", "role", "digest", "library")} | {"files": "\n".join(found["paths"])}
    )
    output.block("SKILL.md", found["text"].replace("\r\n", "\n"))


def history(name: str, as_json: Json = False) -> None:
    """List a skill's versions, oldest first."""
    found = Client().ask("GET", "skills", "named", name, "versions")
    rows = (each | {"digest": (each["digest"] or "removed")[:12], "time": each["time"][:19]} for each in found)
    if as_json:
        output.emit(found)
    else:
        output.table(rows, ("digest", "time", "actor"))


def restore(name: str, digest: str, as_json: Json = False) -> None:
    """Make an earlier version live again."""
    done = Client().ask("PUT", "skills", "named", name, body={"digest": digest})
    output.report(as_json, done, f"{name} is {done['digest'][:12]}.")


def remove(name: str, as_json: Json = False) -> None:
    """Take a skill out of use. Its versions are kept."""
    output.report(as_json, Client().ask("DELETE", "skills", "named", name), f"Removed {name}.")


def export(
    target: Annotated[str, typer.Argument(metavar="HARNESS|DIR", help="claude-code, codex, pi, opencode or a folder.")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all of the mode's.")
    ] = None,
    project: Annotated[Path | None, typer.Option(metavar="DIR", help="For this project, not your account.")] = None,
    mode: Mode = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace folders that were changed there.")] = False,
    as_json: Json = False,
) -> None:
    """Copy skills to a harness's own folder. There they run outside any sandbox, so read them first."""
    from itertools import takewhile

    from appliance.cli import exporting

    folder = exporting.folder_for(target, project)
    client = Client()
    wanted: list[str | None] = list(dict.fromkeys(names or [])) or [None]
    streams = (client.lines("GET", "skills", "files", mode=mode, name=name) for name in wanted)
    skills = (skill for lines in streams for skill in takewhile(lambda line: "done" not in line, lines))
    written = exporting.write(skills, folder, overwrite=overwrite)
    output.report(
        as_json, {"folder": str(folder), "skills": written}, f"Wrote {_abbreviate(written) or 'nothing'} to {folder}."
    )


def install(
    source: Annotated[str, typer.Argument(help="A Git repository: its folder, or its http(s) address.")],
    name: Annotated[str | None, typer.Option(help="By default, the repository's.")] = None,
    ref: Ref = None,
    path: Annotated[str, typer.Option(metavar="DIR", help="Where in the repository the skills are.")] = "",
    force: Force = False,
    policy: PolicyName = None,
    as_json: Json = False,
) -> None:
    """Install a library of skills from Git."""
    source = source.removeprefix("file://")
    is_local = ":" not in source or os.path.isdir(source)
    body = {"source": os.path.abspath(source) if is_local else source, "name": name, "ref": ref, "path": path}
    done = Client().job("POST", "skills", "libraries", body=body | {"force": force} | policy_choice(policy))
    output.report(as_json, done, _changes(done))


def update(
    name: Annotated[str | None, typer.Argument(metavar="[LIBRARY]", help="By default, each one.")] = None,
    ref: Ref = None,
    force: Force = False,
    policy: PolicyName = None,
    as_json: Json = False,
) -> None:
    """Bring libraries up to date. A conflict with a change made here stops that library's update."""
    client = Client()
    body = {"ref": ref, "force": force} | policy_choice(policy)
    done = []
    names = [name] if name else [each["name"] for each in client.ask("GET", "skills", "libraries")]
    if not names or (ref and len(names) > 1):
        raise BadInput(
            "--ref needs a library's name" if names else "there is no library; see `appliance skills install`"
        )
    for each in names:
        done.append(client.job("POST", "skills", "libraries", each, "update", body=body))
        write = output.note if as_json else output.say
        write(_changes(done[-1]))
    if as_json:
        output.emit(done)


def _changes(done: dict[str, Any]) -> str:
    lines = [f"{done['name']} is at {done['commit'][:12]}, with {done['skills']} skills."]
    lines += [f"{kind.capitalize()}: {_abbreviate(done[kind])}" for kind in ("changed", "removed") if done[kind]]
    lines += [f"To have yours back: appliance skills restore {name} {old[:12]}" for name, old in done["backup"].items()]
    return "\n".join(lines)


def status(as_json: Json = False) -> None:
    """List libraries, and which of their skills were edited or removed here."""
    found = Client().ask("GET", "skills", "libraries")
    rows = (
        each
        | {
            "commit": each["commit"][:12],
            "edited": _abbreviate(each["edited"]),
            "missing": _abbreviate(each["missing"]),
        }
        for each in found
    )
    columns = ("name", "source", "ref", "commit", "skills", "edited", "missing")
    if as_json:
        output.emit(found)
    else:
        output.table(rows, columns, "No libraries yet.")


def uninstall(name: Annotated[str, typer.Argument(metavar="LIBRARY")], as_json: Json = False) -> None:
    """Remove a library and its skills, except those that were edited here."""
    done = Client().ask("DELETE", "skills", "libraries", name)
    output.report(as_json, done, f"Removed {name}, with {len(done['removed'])} skills.")


def router(
    action: Annotated[Literal["show", "enable", "disable"], typer.Argument()] = "show", as_json: Json = False
) -> None:
    """Show the router's areas and families, or choose whether agents get it."""
    method, body = ("GET", None) if action == "show" else ("PUT", {"enabled": action == "enable"})
    found = Client().ask(method, "skills", "router", body=body)
    output.report(as_json, found, f"The router is {'enabled' if found['enabled'] else 'disabled'}.")
    if action == "show" and not as_json:
        rows = (
            {"area": area, "family": family, "skills": _abbreviate(names)}
            for area, families in found["areas"].items()
            for family, names in families.items()
        )
        output.table(rows, ("area", "family", "skills"), "No skills yet.")


COMMANDS: list[Command] = []
GROUPS: Groups = {
    "skills": (
        "The skill store, its libraries, and Creators' drafts.",
        [
            *(import_, list_, search, show, history, restore, remove, export),
            *(install, update, status, uninstall, router),
            *(drafts.drafts, drafts.review, drafts.check, drafts.approve, drafts.reject),
        ],
    )
}
