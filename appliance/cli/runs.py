"""`appliance run` and `appliance runs`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from appliance.cli import lazy, output, reports, verbs
from appliance.cli.client import Client
from appliance.cli.options import (
    Command,
    Commit,
    Groups,
    Json,
    Overrides,
    PolicyName,
    Repo,
    RunId,
    TaskPath,
    task_choice,
)
from appliance.cli.verbs import Agent
from appliance.errors import BadInput
from appliance.home import Home
from appliance.runs import RUN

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
    _follow(started, detach, as_json)


def _follow(started: dict[str, str], detach: bool, as_json: bool, after: int = 0, is_watching: bool = False) -> None:
    from appliance.cli import progress

    name = started["run"]
    if detach:
        output.report(as_json, started, name)
        return
    ending = progress.follow(Client(), name, quiet=as_json, after=after, is_watching=is_watching)
    best = next(iter(lazy.ledger().attempts(name, limit=1)), None)
    if best and best["score"] is None:
        best = None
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
    found = lazy.ledger().runs()
    rows = (
        each | {"state": output.state(each | {"state": each["reason"] or "running"}), "started": each["started"][:19]}
        for each in found
    )
    if as_json:
        output.emit(found)
    else:
        output.table(rows, ("id", "task", "state", "started", "attempts", "best"), "No runs yet.")


def show(run: RunId, as_json: Json = False) -> None:
    """Describe a run, its agents and its best attempts."""
    reports.show(lazy.ledger().run(run)["id"], as_json=as_json)


def watch(run: RunId, as_json: Json = False) -> None:
    """Follow a run to its end. Ctrl-C leaves it running."""
    _follow({"run": run}, False, as_json, lazy.ledger().run(run)["resumed"] - 1, is_watching=True)


def resume(
    run: RunId,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="agents.model, or under run.stop or policy.")
    ] = None,
    text: Annotated[str | None, typer.Option("--instruction", "-i", help="Mail for the agents.")] = None,
    commit: Annotated[
        str | None, typer.Option("--from", metavar="COMMIT", help="Rewind what was built on this.")
    ] = None,
    agent: Agent = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Go on with a run that has ended, or rewind one. Conversations and uncommitted work are as they were."""
    resumed = Client().resume(
        "runs", run, {"text": text, "commit": commit, "agent": agent, "overrides": overrides or []}
    )
    _follow({"run": run}, detach, as_json, resumed["after"])


def heartbeat(
    run: RunId,
    action: Annotated[Literal["list", "set", "remove", "reset"], typer.Argument()] = "list",
    name: Annotated[str | None, typer.Argument()] = None,
    every: int | None = None,
    trigger: Literal["interval", "plateau"] | None = None,
    epsilon: Annotated[float | None, typer.Option(help="The least gain that ends a plateau.")] = None,
    everyone: Annotated[bool | None, typer.Option("--global/--no-global", help="Count every agent's attempts.")] = None,
    prompt: str | None = None,
    agent: Agent = None,
    as_json: Json = False,
) -> None:
    """List or change a run's heartbeats."""
    given = {
        "every": every,
        "trigger": trigger,
        "global": everyone,
        "prompt": prompt,
        "options": None if epsilon is None else {"epsilon": epsilon},
    }
    change = {
        "action": action,
        "name": name,
        "settings": {key: value for key, value in given.items() if value is not None},
    }
    method, body = ("GET", None) if action == "list" else ("POST", change)
    found = Client().ask(method, "runs", run, "heartbeats", body=body, agent=agent)
    if as_json:
        output.emit(found)
    else:
        output.table(found, ("agent", "name", "trigger", "every", "global", "prompt"))


def export(
    name: Annotated[str, typer.Argument(metavar="ID", help="An attempt, or a run for its best one.")],
    branch: Annotated[str, typer.Option("--branch", "-b")],
    repo: Annotated[Path, typer.Option(metavar="DIR")] = Path(),
    as_json: Json = False,
) -> None:
    """Write an attempt to a new branch in your repository. Read it before you run it."""
    from appliance.cli.ledger import store_of
    from appliance.repos import handover

    ledger = lazy.ledger()
    if name.startswith("run-"):
        name = next((each["id"] for each in ledger.attempts(name, limit=1)), name)
    event = ledger.story_of(name)[0]
    if event["type"] != "attempt.submitted":
        raise BadInput(f"{name} is neither an attempt nor a run that has one")
    attempt = event["data"]
    plan = ledger.story_of(event["run"])[0]["data"]
    message = f"{output.safe(attempt['title'])}\n\nAttempt: {attempt['id']}\n"
    with store_of(Home(), event["run"], attempt["id"]) as store:
        commit = handover.export(store, plan["seed"], attempt["commit"], plan["origin"], repo, branch, message)
    output.report(
        as_json, {"branch": branch, "commit": commit, "attempt": attempt["id"]}, f"{branch} is {commit[:12]}."
    )


COMMANDS: list[Command] = [run]
GROUPS: Groups = verbs.group(RUN, list_, show, watch, resume, heartbeat, export)
