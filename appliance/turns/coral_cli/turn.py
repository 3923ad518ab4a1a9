"""The one wrapper around a harness in its sandbox. Each kind of work says what is done before and after."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from . import door, shared

BEGIN = "begin-turn"


class Turn:
    def __init__(self) -> None:
        self.plan = read_input("turn.json")
        self.home = os.environ["HOME"]
        self.skills_folder = f"{self.home}/{self.plan['skills']}"

    def prepare(self) -> None:
        """Put the volume in order. The harness's settings have been written."""

    def hand_over(self) -> None:
        """Send what the harness made through the door."""

    def take(self) -> NoReturn:
        for name, text in self.plan["files"].items():
            shared.write(f"{self.home}/{name}", text.encode(errors="replace"))
        self.prepare()
        argv = self.plan["argv"]
        try:
            code = subprocess.call(argv)
        except OSError as error:
            print(f"coral: cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(127)
        self.hand_over()
        sys.exit(code if code >= 0 else 128 - code)


def read_input(name: str) -> Any:
    with open(f"/input/{name}") as file:
        return json.load(file)


def main(turn: type[Turn], run_command: Callable[[], None]) -> None:
    """Be `coral`: take the turn if the appliance started it, and otherwise run the agent's command."""
    try:
        if sys.argv[1:] == [BEGIN]:
            turn().take()
        run_command()
    except door.Refused as refusal:
        sys.exit(f"coral: {refusal}")
