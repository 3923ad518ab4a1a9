"""Asserts that a Python, and a package in it, are what a workflow expects."""

from __future__ import annotations

import subprocess

UNMET = "the environment is not as required"
PROBE = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]) if sys.argv[1] else '')"


def problem(executable: str, package: str | None, version: str | None) -> str | None:
    try:
        done = subprocess.run([executable, "-c", PROBE, package or ""], capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        return f"{UNMET}: {executable}: {error.strerror}"
    found = done.stdout.decode(errors="replace").strip()
    if done.returncode:
        return f"{UNMET}: {executable} has no package {package}"
    return f"{UNMET}: {package} is {found}, not {version}" if version and found != version else None
