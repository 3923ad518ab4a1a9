"""The commands."""

from __future__ import annotations

import argparse
import json
import os
from typing import Any

from . import door, shared, turn, worktree
from .run_turn import RunTurn


def headline(attempt: dict[str, Any]) -> str:
    score = "-" if attempt["score"] is None else f"{attempt['score']:.10g}"
    status = attempt["status"]
    if attempt["budget_class"] == "tune":
        status += " (tune)"
    return f"{attempt['commit'][:12]}  {score:>14}  {status:<10}  {attempt['agent']}  {attempt['title']}"


def report(attempt: dict[str, Any], options: argparse.Namespace) -> None:
    if options.json:
        print(json.dumps(attempt))
        return
    for label in ("commit", "agent", "title", "score", "status", "feedback"):
        if attempt[label] not in (None, ""):
            print(f"{label.capitalize() + ':':<10}{attempt[label]}")
    if attempt["separation"] == "shared":
        print("This score was not sealed.")
    for name, text in attempt.get("logs", {}).items():
        print(f"\n--- {name}\n{text}")
    if "diff" in attempt:
        print(f"\n{attempt['diff']}", end="")


def evaluate(options: argparse.Namespace) -> None:
    shared.publish_or_warn()
    attempt = worktree.submit(options.message, tune=options.tune)
    report(attempt if options.no_wait else door.ask("GET", "attempt", name=attempt["id"], wait=1), options)


def wait(options: argparse.Namespace) -> None:
    report(door.ask("GET", "attempt", name=options.attempt or worktree.base(), wait=1), options)


def show(options: argparse.Namespace) -> None:
    report(door.ask("GET", "attempt", name=options.attempt, diff=int(options.diff), logs=int(options.logs)), options)


def log(options: argparse.Namespace) -> None:
    filters = {"agent": options.agent, "search": options.search, "recent": int(options.recent), "limit": options.count}
    attempts = door.ask("GET", "attempts", **filters)
    print(json.dumps(attempts) if options.json else "\n".join(map(headline, attempts)) or "No attempts yet.")


def diff(_: argparse.Namespace) -> None:
    worktree.git("add", "--all", "--intent-to-add")
    os.execvp("git", ["git", "-C", worktree.ROOT, "--no-pager", "diff", worktree.BASE])


def move(commit: str) -> None:
    kept = worktree.move_to(commit)
    print(
        f"The worktree is at {commit[:12]}." + (f" Unsubmitted work is kept: git checkout {kept} -- ." if kept else "")
    )


def checkout(options: argparse.Namespace) -> None:
    move(door.ask("GET", "attempt", name=options.attempt)["commit"])


def revert(_: argparse.Namespace) -> None:
    move(door.ask("GET", "parent", commit=worktree.base()))


def heartbeat(options: argparse.Namespace) -> None:
    given = {key: vars(options)[key] for key in ("every", "trigger", "global", "prompt")}
    given["options"] = None if options.epsilon is None else {"epsilon": options.epsilon}
    change = {
        "action": options.verb,
        "name": options.name,
        "settings": {k: v for k, v in given.items() if v is not None},
    }
    beats = (
        door.ask("GET", "heartbeats")
        if options.verb == "list"
        else door.ask("POST", "heartbeats", [json.dumps(change).encode()])
    )
    lines = []
    for beat in beats:
        line = f"{beat['name']}: {beat['trigger']} of {beat['every']}"
        lines.append(f"{line}, global" if beat["global"] else line)
    print(json.dumps(beats) if options.json else "\n".join(lines))


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="coral", description="Submit work for grading, and see what others have tried.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Any, about: str, *flags: tuple[str, str]) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=about, description=about)
        each.set_defaults(action=action)
        for flag, meaning in flags:
            each.add_argument(flag, action="store_true", help=meaning)
        return each

    as_json = ("--json", "print JSON")
    tune = ("--tune", "a trial that does not count")
    no_wait = ("--no-wait", "return at once; see `coral wait`")
    each = command("eval", evaluate, "commit everything, submit it and print its score", tune, no_wait, as_json)
    each.add_argument("-m", "--message", required=True, help="what you changed, and why")
    command("wait", wait, "wait for an attempt's score", as_json).add_argument("attempt", nargs="?")
    each = command("log", log, "list attempts, best first", ("--recent", "newest first"), as_json)
    each.add_argument("-n", "--count", type=int, default=20)
    each.add_argument("--agent")
    each.add_argument("--search", help="text in the title or feedback")
    extras = ("--diff", "with its changes"), ("--logs", "with its output")
    command("show", show, "describe one attempt", *extras, as_json).add_argument("attempt")
    command("diff", diff, "show what you have changed since your last attempt")
    command("checkout", checkout, "move your worktree to an attempt").add_argument("attempt")
    command("revert", revert, "move your worktree back to before its last attempt")
    for kind in shared.KINDS:
        each = command(kind, shared.browse, f"list, search and read everyone's {kind}; write yours in /{kind}", as_json)
        each.set_defaults(kind=kind)
        each.add_argument("verb", nargs="?", default="list", choices=("list", "search", "show", "history", "get"))
        each.add_argument("subject", nargs="?", help="the text to find, or AGENT/PATH")
        each.add_argument("--version", type=int, help="from the history")
    each = command("heartbeat", heartbeat, "list or change your heartbeats", as_json)
    each.add_argument("verb", nargs="?", default="list", choices=("list", "set", "remove", "reset"))
    each.add_argument("name", nargs="?")
    each.add_argument("--every", type=int)
    each.add_argument("--trigger", choices=("interval", "plateau"))
    each.add_argument("--epsilon", type=float, help="the least gain that ends a plateau")
    each.add_argument("--global", action=argparse.BooleanOptionalAction, help="count everyone's attempts")
    each.add_argument("--prompt")
    return root


def run_command() -> None:
    options = parser().parse_args()
    options.action(options)


def main() -> None:
    turn.main(RunTurn, run_command)
