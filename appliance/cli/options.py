"""Options that several commands take."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from appliance.cli import lazy
from appliance.errors import Failure

Command = Callable[..., None]
Groups = dict[str, tuple[str, list[Command]]]
"""Each group's help text and commands, by its name."""

COMPLETING = "_APPLIANCE_COMPLETE"


def name_of(command: Command) -> str:
    return command.__name__.rstrip("_")


def _run_ids() -> list[str]:
    with suppress(Failure, OSError):
        return [run["id"] for run in lazy.ledger().runs()]
    return []


RunId = Annotated[str, typer.Argument(metavar="RUN", autocompletion=_run_ids)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PolicyName = Annotated[
    str | None, typer.Option("--policy", metavar="P", help="A policy file, or strict, default or research.")
]
TaskPath = Annotated[Path, typer.Argument(metavar="TASK", help="A task's folder, or its task.yaml.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to task.yaml.")]
Repo = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Seed from this repository's tracked files, without its history.")
]
Commit = Annotated[str, typer.Option(metavar="REV", help="The commit of --repo.")]


def policy_choice(name: str | None) -> dict[str, str | None]:
    """Return the request's `policy` field. A path is made absolute, as the supervisor has another working directory."""
    is_preset = name in (None, "strict", "default", "research")
    return {"policy": name if is_preset else os.path.abspath(os.path.expanduser(str(name)))}


def task_choice(
    task: Path, overrides: list[str] | None, policy: str | None, repo: Path | None, commit: str
) -> dict[str, Any]:
    place = {"task": os.path.abspath(task), "repo": repo and os.path.abspath(repo), "commit": commit}
    return place | {"overrides": overrides or [], **policy_choice(policy)}
