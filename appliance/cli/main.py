"""Every command, in the order that `--help` lists them."""

import os
import sys
from collections.abc import Callable

import typer

from appliance.cli import audit, execute, host, policy, providers, reports, runs, tasks
from appliance.cli.output import safe
from appliance.errors import BadInput, Failure


def group(about: str, *commands: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(
        help=about, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    for command in commands:
        settings = {"help_option_names": ["-h", "--help"], "allow_interspersed_args": command is not execute.exec_}
        app.command(command.__name__.rstrip("_"), context_settings=settings)(command)
    return app


app = group(
    "Runs untrusted agent work in sandboxes, and proves what happened. State lives in $APPLIANCE_HOME.",
    *(host.demo, host.start, host.stop, host.status, host.doctor, host.halt, host.release, execute.exec_),
    *(tasks.init, tasks.validate, runs.run, reports.attempts, reports.show, reports.attest),
)
for name, commands in {
    "runs": group("List and steer runs.", runs.list_, runs.stop, runs.resume, runs.send, runs.heartbeat, runs.export),
    "provider": group(
        "Model providers and their keys.",
        providers.add,
        providers.list_,
        providers.test,
        providers.rotate,
        providers.remove,
    ),
    "policy": group(
        "What untrusted code may do.",
        policy.check,
        policy.apply,
        policy.show,
        policy.diff,
        policy.explain,
        policy.schema,
    ),
    "image": group("Images for sandboxes.", host.build, host.list_),
    "audit": group(
        "Read, export and verify the ledger.",
        *(
            audit.events,
            audit.calls,
            audit.usage,
            audit.checkpoint,
            audit.key,
            audit.export,
            audit.verify,
            audit.purge,
            audit.hold,
        ),
    ),
}.items():
    app.add_typer(commands, name=name)


def main() -> None:
    try:
        app(prog_name="appliance")
    except BrokenPipeError:
        os._exit(141)
    except (Failure, OSError) as error:
        print(f"appliance: {safe(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
