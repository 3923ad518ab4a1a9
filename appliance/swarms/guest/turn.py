"""Around a swarm's harness: put each workspace at its recorded head before, and hand over its commits after."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from functools import partial

from appliance.turns.coral_cli import door, shared, worktree
from appliance.turns.coral_cli import turn as common

COMMANDS = "/tmp/bin"
DRAFTS = "/tmp/drafts"
KEPT_DRAFTS = "/home/agent/.drafts"
"""Where DRAFTS leads, so that a draft's commits outlast a sandbox that reaches a limit."""
RESCUE = "rescue-commits"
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
        self.name = name
        self.base = base
        self.root = worktree.ROOT if name.startswith("agent/") else f"{KEPT_DRAFTS}/{name.partition('/')[2]}"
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
        if have and (left := self._left_behind()):
            self._git("update-ref", f"refs/heads/kept/{left[:12]}", left)
        self._git("checkout", "--quiet", "--force", "-B", "main", self.base)
        self._git("clean", "-ffdxq")

    def _left_behind(self) -> str | None:
        """Return HEAD, if it has commits that the recorded head lacks."""
        try:
            return self._git("rev-list", "-1", "--topo-order", "HEAD", f"^{self.base}") or None
        except door.Refused:  # there is no clone, or HEAD names nothing
            return None

    def rescue(self) -> None:
        """Send what a turn committed. History that is not a straight line goes as one commit with the same files."""
        if not (head := self._left_behind()):
            return
        self._git("update-ref", f"refs/heads/kept/{head[:12]}", head)
        try:
            _send(self.name, head, self.base, self.root)
        except door.Refused:
            squashed = self._git("commit-tree", f"{head}^{{tree}}", "-p", self.base, "-m", f"The files of {head}")
            self._git("update-ref", f"refs/heads/kept/{squashed[:12]}", squashed)
            _send(self.name, squashed, self.base, self.root)

    def hand_over(self) -> bool:
        """Return whether anything was left uncommitted."""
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
    """Send a folder's files as the first commit of a new workspace."""
    if not os.path.isdir(folder):
        raise door.Refused(f"{folder} is not a folder")
    with tempfile.TemporaryDirectory() as root:
        git = partial(worktree.git, root=root)
        git("init", "--quiet", "--template=")
        shared.write(f"{root}/.git/config", CONFIG.format(os.environ["CORAL_AGENT_ID"]).encode())
        git(f"--work-tree={os.path.abspath(folder)}", "add", "--all")
        _send(name, git("commit-tree", git("write-tree"), "-m", f"Begin {name}"), None, root)


def _workspaces() -> list[Workspace]:
    return [Workspace(name, base) for name, base in common.read_input("swarm.json")["bases"].items()]


def rescue() -> None:
    """Run in a sandbox of its own, after a turn that did not count."""
    for workspace in _workspaces():
        try:
            workspace.rescue()
        except door.Refused as refusal:
            print(f"{workspace.name}: {refusal}")


class SwarmTurn(common.Turn):
    def prepare(self) -> None:
        if os.stat(worktree.ROOT).st_uid != os.getuid():  # under a rootless engine the folder is the host user's
            worktree.git("config", "--global", "safe.directory", worktree.ROOT, root="/")
        self._workspaces = _workspaces()
        if any(workspace.root != worktree.ROOT for workspace in self._workspaces):
            os.makedirs(KEPT_DRAFTS, exist_ok=True)
            os.symlink(KEPT_DRAFTS, DRAFTS)
        for workspace in self._workspaces:
            workspace.restore()
        for command, plugin in common.read_input("swarm.json")["commands"].items():
            shared.write(f"{COMMANDS}/{command}", f'#!/bin/sh\nexec coral plugin {plugin} "$@"\n'.encode())
            os.chmod(f"{COMMANDS}/{command}", 0o755)

    def hand_over(self) -> None:
        restored = []
        problem = None
        try:
            restored = [workspace.name for workspace in self._workspaces if workspace.hand_over()]
        except door.Refused as refusal:
            problem = str(refusal)
        door.ask("POST", "handover", [json.dumps({"restored": restored, "problem": problem}).encode()])
