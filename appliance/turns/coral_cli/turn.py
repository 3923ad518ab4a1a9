"""What runs in a harness's sandbox around the harness: put the volume in order before, and publish notes after."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any, NoReturn

from . import shared, worktree

TASK = "/input/task"


def begin() -> NoReturn:
    plan, home = read_plan(), os.environ["HOME"]
    worktree.ensure(plan["base"], plan["agent"])
    if plan["rewind"] and not os.path.exists(done := f"{home}/.coral-rewinds/{plan['rewind']['seq']}"):
        worktree.move_to(plan["rewind"]["commit"])
        shared.write(done, b"")
    furnish(home, plan)
    shared.publish_or_warn()
    code = run_harness(plan)
    shared.publish_or_warn()
    sys.exit(code)


def read_plan() -> Any:
    with open("/input/turn.json") as file:
        return json.load(file)


def run_harness(plan: dict[str, Any]) -> int:
    try:
        code = subprocess.call(plan["argv"])
    except OSError as error:
        print(f"coral: cannot run {plan['argv'][0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
    return code if code >= 0 else 128 - code


def write_settings(home: str, plan: dict[str, Any]) -> None:
    for name, text in plan["files"].items():
        shared.write(f"{home}/{name}", text.encode(errors="replace"))


def furnish(home: str, plan: dict[str, Any]) -> None:
    """The harness's settings, the task's files over those, and the skills that it should load."""
    write_settings(home, plan)
    skills = {
        f"{folder}/{name}": f"{home}/{plan['skills']}/{name}"
        for folder in (f"{TASK}/skills", "/skills")
        if os.path.isdir(folder)
        for name in os.listdir(folder)
    }
    for source, target in {f"{TASK}/home": home, **skills}.items():
        for folder, _, names in os.walk(source):
            for path in filter(os.path.isfile, (f"{folder}/{name}" for name in names)):
                with open(path, "rb") as file:
                    shared.write(copy := target + path[len(source) :], file.read())
                os.chmod(copy, os.stat(path).st_mode | 0o600)
