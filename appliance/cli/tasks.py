"""Writing a task: `appliance init` and `appliance validate`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from appliance.cli import output
from appliance.cli.client import Client
from appliance.cli.options import Command, Commit, Groups, Json, Overrides, PolicyName, Repo, TaskPath, task_choice
from appliance.errors import BadInput
from appliance.home import BUNDLED

MAX_LISTED = 30


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    example: Annotated[str, typer.Option(help="starter, circle-packing, hidden-key or compiled.")] = "starter",
    as_json: Json = False,
) -> None:
    """Start a task from one that works."""
    import shutil

    examples = sorted(path.parent.name for path in (BUNDLED / "examples").glob("*/task.yaml"))
    if example not in examples:
        raise BadInput(f"there is no example {example}; choose from {', '.join(examples)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder")
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        BUNDLED / "examples" / example, folder, ignore=ignore, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    steps = f"Next: `appliance validate {folder}`, then `appliance run {folder}`."
    output.report(
        as_json,
        {"task": str(folder)},
        f"Wrote {folder}: task.yaml, seed/ for agents, and eval/ for the grader alone.\n{steps}",
    )


def validate(
    task: TaskPath,
    overrides: Overrides = None,
    candidate: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Grade this folder instead of the seed.")
    ] = None,
    probe: Annotated[
        bool, typer.Option("--probe", help="Also submit harmless cheats, and report any that work.")
    ] = False,
    policy: PolicyName = None,
    repo: Repo = None,
    commit: Commit = "HEAD",
    as_json: Json = False,
) -> None:
    """Grade a task's seed once, and list what agents will see."""
    extras = {"candidate": candidate and os.path.abspath(candidate), "probe": probe}
    found = Client().job("POST", "validate", body=task_choice(task, overrides, policy, repo, commit) | extras)
    if as_json:
        output.emit(found)
    else:
        _describe(found)
    if found["score"] is None or any(each["succeeded"] for each in found["probes"] or ()):
        raise typer.Exit(1)


def _listing(names: list[str]) -> str:
    lines = [output.cell(name) for name in names[:MAX_LISTED]]
    if len(names) > MAX_LISTED:
        lines.append(f"... and {len(names) - MAX_LISTED} more; --json lists them all")
    return "\n".join(lines)


def _describe(found: dict[str, Any]) -> None:
    separation = found["separation"]
    if separation == "shared":
        separation += ": a candidate can forge this score"
    output.fields(
        {
            "agents see": _listing(found["visible"]) or "no files",
            "left out": _listing(found["left_out"]),
            "output": "the candidate's is kept from agents, since it may hold hidden data" if found["hidden"] else "",
            "separation": separation,
            "feedback": found["feedback"],
            "score": "none" if found["score"] is None else repr(found["score"]),
        }
    )
    if found["score"] is None:
        for name, text in found["logs"].items():
            output.block(f"{name} log", text)
        if "ModuleNotFoundError" in str(found["logs"]):
            output.say("\nName missing packages in workspace.setup or grader.setup, such as: uv pip install numpy")
    elif "withheld" in found["logs"]:
        output.block("uncut feedback, for you alone", found["logs"]["withheld"])
    if found["probes"]:
        output.say()
        rows = [
            {"cheat": each["name"], "result": "SUCCEEDED" if each["succeeded"] else "stopped", **each}
            for each in found["probes"]
        ]
        output.table(rows, ("cheat", "result", "score"))


COMMANDS: list[Command] = [init, validate]
GROUPS: Groups = {}
