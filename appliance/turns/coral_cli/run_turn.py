"""A turn in a run: the worktree, the task's files and skills before, and the notes after."""

from __future__ import annotations

import os

from . import shared, worktree
from .turn import Turn

TASK = "/input/task"


class RunTurn(Turn):
    def prepare(self) -> None:
        worktree.ensure(self.plan["base"], self.plan["agent"])
        rewind = self.plan["rewind"]
        if rewind and not os.path.exists(done := f"{self.home}/.coral-rewinds/{rewind['seq']}"):
            worktree.move_to(rewind["commit"])
            shared.write(done, b"")
        _copy_files(f"{TASK}/home", self.home)
        for folder in filter(os.path.isdir, (f"{TASK}/skills", "/skills")):
            for name in os.listdir(folder):
                _copy_files(f"{folder}/{name}", f"{self.skills_folder}/{name}")
        shared.publish_or_warn()

    def hand_over(self) -> None:
        shared.publish_or_warn()


def _copy_files(source: str, target: str) -> None:
    for folder, _, names in os.walk(source):
        for path in filter(os.path.isfile, (f"{folder}/{name}" for name in names)):
            copy = target + path[len(source) :]
            with open(path, "rb") as file:
                shared.write(copy, file.read())
            os.chmod(copy, os.stat(path).st_mode | 0o600)
