"""Shell completion. The script that typer writes runs `appliance` again, with the line so far in its environment."""

import os
from typing import Annotated, Literal

import typer

from appliance.cli.options import COMPLETING, Command, Groups


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print the script that completes commands, options and run ids in your shell.

    \b
    bash, in ~/.bashrc:                eval "$(appliance completion bash)"
    zsh, in ~/.zshrc after compinit:   eval "$(appliance completion zsh)"
    fish, in config.fish:              appliance completion fish | source
    """
    os.environ[COMPLETING] = f"source_{shell}"
    app = typer.Typer()
    app.command()(lambda: None)
    app(prog_name="appliance")


def begin() -> list[str]:
    """Return the words on the line, after one that names no command, so that every command is on offer."""
    typer.main.get_install_completion_arguments()  # this also tells typer of the shells
    return ["", *(os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")).split()]


COMMANDS: list[Command] = [completion]
GROUPS: Groups = {}
