"""Every command, in the order that `--help` lists them."""

import io
import os
import sys
from collections.abc import Sequence

import typer

from appliance.cli import (
    audit,
    execute,
    host,
    policy,
    providers,
    reports,
    runs,
    skills,
    swarms,
    tasks,
    ui,
    upkeep,
    workflows,
)
from appliance.cli.options import Command, Groups
from appliance.cli.output import safe
from appliance.errors import BadInput, Failure

ABOUT = "Runs untrusted agent work in sandboxes, and proves what happened. State lives in $APPLIANCE_HOME."
COMMANDS: list[Command] = [
    *(host.demo, host.start, host.stop, host.status, host.doctor, host.halt, host.release, execute.exec_),
    *(tasks.init, tasks.validate, runs.run, reports.attempts, reports.show, reports.attest),
    *(command for module in (workflows, swarms, skills, ui, upkeep) for command in module.COMMANDS),
]
GROUPS: Groups = {
    "runs": ("List and steer runs.", [runs.list_, runs.stop, runs.resume, runs.send, runs.heartbeat, runs.export]),
    **{name: group for module in (swarms, skills, workflows, ui, upkeep) for name, group in module.GROUPS.items()},
    "provider": (
        "Model providers and their keys.",
        [providers.add, providers.list_, providers.test, providers.rotate, providers.remove],
    ),
    "policy": (
        "What untrusted code may do.",
        [policy.check, policy.apply, policy.show, policy.diff, policy.explain, policy.schema],
    ),
    "image": ("Images for sandboxes.", [host.build, host.list_]),
    "audit": (
        "Read, export and verify the ledger.",
        [
            *(audit.events, audit.calls, audit.usage),
            *(audit.checkpoint, audit.key, audit.export, audit.verify, audit.purge, audit.hold),
        ],
    ),
}


def group(about: str, commands: Sequence[Command], wanted: Sequence[str]) -> typer.Typer:
    """Reading every command's signature takes longer than most commands do, so the one asked for stands alone."""
    app = typer.Typer(
        help=about,
        callback=lambda: None,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    named = {command.__name__.rstrip("_"): command for command in commands}
    for name in [word for word in wanted if word in named] or named:
        app.command(name, context_settings={"allow_interspersed_args": name != "exec"})(named[name])
    return app


def application(words: Sequence[str]) -> typer.Typer:
    if words and words[0] in GROUPS:
        app = group(ABOUT, [], [])
        app.add_typer(group(*GROUPS[words[0]], words[1:2]), name=words[0])
        return app
    app = group(ABOUT, COMMANDS, words[:1])
    for name, (about, _) in GROUPS.items() if len(app.registered_commands) > 1 else ():
        app.add_typer(group(about, [], []), name=name)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        application(sys.argv[1:])(prog_name="appliance")
    except BrokenPipeError:
        os._exit(141)
    except (Failure, OSError) as error:
        print(f"appliance: {safe(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
