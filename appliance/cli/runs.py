"""`appliance run` and `appliance runs`."""

from typing import Annotated

import typer

from appliance.cli import options, output
from appliance.cli.client import Client
from appliance.cli.options import Commit, Json, Overrides, PolicyName, Repo, TaskPath, task_choice

Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return once it has started.")]


def run(
    task: TaskPath,
    overrides: Overrides = None,
    policy: PolicyName = None,
    detach: Detach = False,
    repo: Repo = None,
    commit: Commit = "HEAD",
    as_json: Json = False,
) -> None:
    """Set agents to work on a task. Ctrl-C stops the run."""
    started = Client().job("POST", "runs", body=task_choice(task, overrides, policy, repo, commit))
    _attend(started, detach, as_json)


def _attend(started: dict[str, str], detach: bool, as_json: bool, after: int = 0) -> None:
    from appliance.cli import progress

    name = started["run"]
    if detach:
        return output.report(as_json, started, name)
    ending = progress.follow(Client(), name, quiet=as_json, after=after)
    best = next(iter(options.ledger().attempts(name, limit=1)), None)
    best = best if best and best["score"] is not None else None
    summary = (
        f"The best score is {best['score']!r}, by {best['agent']}: `appliance show {best['id']}`"
        if best
        else "Nothing has a score."
    )
    text = f"{name} has ended: {ending['reason'].replace('_', ' ')}. {ending['detail']}".strip()
    output.report(
        as_json,
        {"run": name, "reason": ending["reason"], "detail": ending["detail"], "best": best},
        f"{text}\n{summary}",
    )
    raise typer.Exit(ending["reason"] == "failed")


def list_(as_json: Json = False) -> None:
    """List runs."""
    found = options.ledger().runs()
    rows = (each | {"state": each["reason"] or "running", "started": each["started"][:19]} for each in found)
    output.emit(found) if as_json else output.table(
        rows, ("id", "task", "state", "started", "attempts", "best"), "No runs yet."
    )


def stop(run: str, as_json: Json = False) -> None:
    """Stop a run. Its attempts and worktrees are kept."""
    output.report(as_json, Client().ask("POST", "runs", run, "stop"), f"Stopped {run}.")
