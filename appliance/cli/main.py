"""Finds the command that was asked for, and imports and builds no more than that one needs."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module

import typer

from appliance import kinds
from appliance.cli import verbs
from appliance.cli.options import COMPLETING, Command, Groups, name_of
from appliance.cli.output import safe
from appliance.errors import BadInput, Failure

ABOUT = "Runs untrusted agent work in sandboxes, and proves what happened. State lives in $APPLIANCE_HOME."
MODULES = (
    *("host", "execute", "tasks", "runs", "reports", "providers", "policy", "audit"),
    *("swarms", "skills", "workflows", "ui", "upkeep", "completion"),
)
"""The modules with commands, in the order that `--help` lists their COMMANDS and then their GROUPS."""


def offers() -> Iterator[tuple[list[Command], Groups]]:
    offered: set[str] = set()
    for name in MODULES:
        module = import_module(f"appliance.cli.{name}")
        yield module.COMMANDS, module.GROUPS
        offered |= module.GROUPS.keys()
    for kind in kinds.by_name().values():
        if kind.command not in offered:
            yield [], verbs.group(kind)


def group(about: str, commands: Sequence[Command], wanted: Sequence[str]) -> typer.Typer:
    """Build a group of commands.

    Reading a command's signature is slow, so one that is not `wanted` gets only its name and its help.
    """
    app = typer.Typer(
        help=about,
        callback=lambda: None,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in commands:
        name = name_of(command)
        add = app.command(name, help=command.__doc__, context_settings={"allow_interspersed_args": name != "exec"})
        add(command if name in wanted else lambda: None)
    return app


def application(words: Sequence[str]) -> typer.Typer:
    commands: list[Command] = []
    groups: Groups = {}
    for more_commands, more_groups in offers():
        if words and words[0] in (*map(name_of, more_commands), *more_groups):
            commands = more_commands
            groups = more_groups
            break
        commands = commands + more_commands
        groups = groups | more_groups
    app = group(ABOUT, commands, words)
    for name, (about, members) in groups.items():
        app.add_typer(group(about, members if name in words else [], words), name=name)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        words = import_module("appliance.cli.completion").begin() if COMPLETING in os.environ else sys.argv[1:]
        application(words)(prog_name="appliance")
    except BrokenPipeError:
        os._exit(141)
    except (Failure, OSError) as error:
        print(f"appliance: {safe(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
