"""The `coral` command of an agent in a swarm."""

from __future__ import annotations

import argparse
import json
import sys
from typing import Any, NoReturn

from appliance.turns.coral_cli import door
from appliance.turns.coral_cli import turn as common

from . import turn


def post(path: str, value: Any) -> Any:
    return door.ask("POST", path, [json.dumps(value).encode()])


def send(options: argparse.Namespace) -> None:
    post("send", {"to": options.to, "text": options.text})
    print("It will be delivered when your turn ends.")


def propose(options: argparse.Namespace) -> None:
    for kind, pairs in (("agent", options.workspace), ("plugin", options.plugin)):
        for name, _, folder in (pair.partition("=") for pair in pairs):
            turn.send_folder(f"{kind}/{name}", folder)
    print(f"It will be recorded as {door.ask('POST', 'propose', [options.file.read()])} when your turn ends.")


def review(options: argparse.Namespace) -> None:
    query = {name: vars(options)[name] for name in ("event", "turn", "agent", "after", "number")}
    print(json.dumps(door.ask("GET", "review", **query), indent=2))


def definition(_: argparse.Namespace) -> None:
    print(json.dumps(door.ask("GET", "definition"), indent=2))


def plugin(name: str, *arguments: str) -> NoReturn:
    """Run a plugin's command in the plugin's sandbox, and pass on its output and exit code."""
    stdin = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode(errors="replace")
    done = post("plugin", {"plugin": name, "arguments": arguments, "stdin": stdin})
    sys.stdout.write(done["stdout"])
    sys.stderr.write(done["stderr"])
    sys.exit(done["code"])


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="coral", description="Talk to the swarm, look back, and propose changes.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, about: str) -> argparse.ArgumentParser:
        each = commands.add_parser(action.__name__, help=about, description=about)
        each.set_defaults(action=action)
        return each

    each = command(send, "write to agents that you have a route to")
    each.add_argument("--to", required=True, action="extend", nargs="+", metavar="AGENT")
    each.add_argument("--text", required=True)
    each = command(propose, "propose a whole new Definition")
    each.add_argument("--file", required=True, type=argparse.FileType("rb"))
    each.add_argument("--workspace", action="append", default=[], metavar="AGENT=FOLDER", help="of an added agent")
    each.add_argument("--plugin", action="append", default=[], metavar="ID=FOLDER", help="pin these files")
    each = command(review, "list events, or expand one")
    subject = each.add_mutually_exclusive_group()
    start = each.add_mutually_exclusive_group()
    subject.add_argument("--agent", metavar="self|AGENT|all")
    subject.add_argument("--event", metavar="ID")
    subject.add_argument("--turn", metavar="ID", help="with the end of the harness's output")
    start.add_argument("--after", type=int, metavar="SEQ")
    start.add_argument("--recent", action="store_true", help="the newest, which is the default")
    each.add_argument("--number", type=int, metavar="0..30")
    command(definition, "print the Definition, to edit into a proposal")
    return root


def run_command() -> None:
    if sys.argv[1:2] == ["plugin"] and sys.argv[2:]:
        plugin(*sys.argv[2:])
    if sys.argv[1:] == [turn.RESCUE]:
        turn.rescue()
    else:
        options = parser().parse_args()
        options.action(options)


def main() -> None:
    common.main(turn.SwarmTurn, run_command)
