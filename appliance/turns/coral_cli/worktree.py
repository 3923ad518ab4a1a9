"""The agent's own Git clone. Commits leave and arrive as packs through the door."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from typing import Any

from . import door

ROOT = "/work"
CLONING = f"{ROOT}/.git/coral-cloning"
BASE = "refs/coral/base"
"""The last commit here that the appliance is known to have."""


def git(*arguments: str, stdin: bytes = b"", root: str = ROOT) -> str:
    done = subprocess.run(["git", "-C", root, *arguments], input=stdin, capture_output=True)
    if done.returncode:
        verb = next(word for word in arguments if not word.startswith("-") and "=" not in word)
        raise door.Refused(f"git {verb} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace").rstrip("\n")


def base() -> str:
    return git("rev-parse", "--verify", BASE)


def ensure(commit: str, agent: str) -> None:
    """Make the clone if there is none, or finish making one that was cut short."""
    for lock in ("index", "HEAD", "config", BASE, f"refs/heads/coral/{agent}"):
        with suppress(OSError):  # whatever held it went with the last sandbox
            os.unlink(f"{ROOT}/.git/{lock}.lock")
    with suppress(door.Refused):
        base()
        return
    if os.stat(ROOT).st_uid != os.getuid():  # under a rootless engine the folder is the host user's
        git("config", "--global", "safe.directory", ROOT)
    if not os.listdir(ROOT):
        os.makedirs(CLONING)
    git("init", "--quiet", f"--initial-branch=coral/{agent}")
    with open(f"{ROOT}/.git/config", "a") as config:
        config.write(f"[user]\nname = {agent}\nemail = {agent}@appliance.invalid\n[maintenance]\nauto = false\n")
    with open(f"{ROOT}/.git/info/exclude", "a") as exclude:
        exclude.write("__pycache__/\n.venv/\n")
    fetch(commit, None)
    # If the agent removed its .git, its files stay as they are.
    git("reset", "--quiet", "--hard" if os.path.exists(CLONING) else "--mixed", commit)
    git("update-ref", BASE, commit)
    with suppress(OSError):
        os.rmdir(CLONING)


def fetch(commit: str, have: str | None) -> None:
    git("index-pack", "--stdin", stdin=door.fetch("GET", "pack", commit=commit, have=have))


def snapshot(message: str) -> str:
    """Make a commit of everything in the worktree, on top of HEAD but not yet on the branch."""
    git("add", "--all")
    return git("commit-tree", git("write-tree"), "-p", "HEAD", stdin=message.encode(errors="replace"))


def pack(commit: str, known: str | None, root: str = ROOT) -> list[bytes]:
    """Return the index and the pack of what `commit` has beyond `known`."""
    prefix = f"{root}/.git/coral-outgoing"
    revisions = f"{commit}\n" + (f"^{known}\n" if known else "")
    no_sync = ("-c", "core.fsync=none")  # the files are removed at once
    name = git(*no_sync, "pack-objects", "--quiet", "--revs", prefix, stdin=revisions.encode(), root=root)
    parts = []
    for suffix in ("idx", "pack", "rev"):
        with suppress(FileNotFoundError), open(f"{prefix}-{name}.{suffix}", "rb") as file:
            parts.append(file.read())
            os.unlink(file.name)
    return parts[:2]


def submit(message: str, *, tune: bool) -> Any:
    commit = snapshot(message)
    known = base()
    parts = pack(commit, known)
    query = {"commit": commit, "base": known, "index": len(parts[0]), "title": message[:500], "tune": int(tune)}
    attempt = door.ask("POST", "attempts", parts, **query)
    git("update-ref", "--stdin", stdin=f"update HEAD {commit}\nupdate {BASE} {commit}\n".encode())
    return attempt


def move_to(commit: str) -> str | None:
    """Return a commit that holds what was here, unless that had all been submitted."""
    known = base()
    fetch(commit, known)
    kept = snapshot("Work in progress")
    unsubmitted = len(set(git("rev-parse", f"{kept}^{{tree}}", f"{known}^{{tree}}").split())) > 1
    if unsubmitted:
        git("update-ref", f"refs/coral/kept/{kept[:12]}", kept)
    git("reset", "--quiet", "--hard", commit)
    git("update-ref", BASE, commit)
    return kept[:12] if unsubmitted else None
