"""Around a swarm's harness: put each workspace at its recorded head before, and hand over its commits after."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import NoReturn

from appliance.turns.coral_cli import door, shared, worktree
from appliance.turns.coral_cli import turn as common

COMMANDS, DRAFTS = "/tmp/bin", "/tmp/drafts"
CONFIG = """\
[core]
repositoryformatversion = 0
[user]
name = {0}
email = {0}@appliance.invalid
[maintenance]
auto = false
"""


class Workspace:
    def __init__(self, name: str, base: str) -> None:
        self.name, self.base = name, base
        self.root = worktree.ROOT if name.startswith("agent/") else f"{DRAFTS}/{name.partition('/')[2]}"
        self._git = partial(worktree.git, root=self.root)

    def restore(self) -> None:
        try:
            self._check_out(self._git("rev-parse", "--verify", worktree.BASE))
        except (door.Refused, OSError):  # there is no clone yet, or the last turn broke it
            os.makedirs(self.root, exist_ok=True)
            subprocess.run(
                f"chmod -R u+rwX {self.root}; find {self.root} -mindepth 1 -delete",
                shell=True,
                stderr=subprocess.DEVNULL,
            )
            self._git("init", "--quiet", "--template=")
            self._check_out(None)

    def _check_out(self, have: str | None) -> None:
        with open(f"{self.root}/.git/config", "w") as config:
            config.write(CONFIG.format(os.environ["CORAL_AGENT_ID"]))
        if have != self.base:
            self._git("index-pack", "--stdin", stdin=door.fetch("GET", "pack", name=self.name, have=have))
            self._git("update-ref", worktree.BASE, self.base)
        self._git("checkout", "--quiet", "--force", "-B", "main", self.base)
        self._git("clean", "-ffdxq")

    def hand_over(self) -> bool:
        """Returns whether anything was left uncommitted."""
        status = self._git("status", "--porcelain=v2", "--branch").splitlines()
        if (head := status[0].split()[-1]) != self.base:
            if self._git("rev-list", "-1", f"{head}..{self.base}"):
                raise door.Refused(f"commits must extend {self.base[:12]} in a straight line: no merge, amend or reset")
            _send(self.name, head, self.base, self.root)
        return any(not line.startswith("#") for line in status)


def _send(name: str, commit: str, base: str | None, root: str) -> None:
    parts = worktree.pack(commit, base, root)
    door.ask("POST", "commits", parts, name=name, commit=commit, index=len(parts[0]), root=int(not base))


def send_folder(name: str, folder: str) -> None:
    """Its files become the first commit of a new workspace."""
    if not os.path.isdir(folder):
        raise door.Refused(f"{folder} is not a folder")
    with tempfile.TemporaryDirectory() as root:
        git = partial(worktree.git, root=root)
        git("init", "--quiet", "--template=")
        shared.write(f"{root}/.git/config", CONFIG.format(os.environ["CORAL_AGENT_ID"]).encode())
        git(f"--work-tree={os.path.abspath(folder)}", "add", "--all")
        _send(name, git("commit-tree", git("write-tree"), "-m", f"Begin {name}"), None, root)


def begin() -> NoReturn:
    with open("/input/swarm.json") as swarm:
        plan = {**common.read_plan(), **json.load(swarm)}
    if os.stat(worktree.ROOT).st_uid != os.getuid():  # under a rootless engine the folder is the host user's
        worktree.git("config", "--global", "safe.directory", worktree.ROOT, root="/")
    workspaces = [Workspace(name, base) for name, base in plan["bases"].items()]
    for workspace in workspaces:
        workspace.restore()
    for command, plugin in plan["commands"].items():
        shared.write(f"{COMMANDS}/{command}", f'#!/bin/sh\nexec coral plugin {plugin} "$@"\n'.encode())
        os.chmod(f"{COMMANDS}/{command}", 0o755)
    common.write_settings(os.environ["HOME"], plan)

    code = common.run_harness(plan)

    restored, problem = [], None
    try:
        restored = [workspace.name for workspace in workspaces if workspace.hand_over()]
    except door.Refused as refusal:
        problem = str(refusal)
    door.ask("POST", "handover", [json.dumps({"restored": restored, "problem": problem}).encode()])
    sys.exit(code)
