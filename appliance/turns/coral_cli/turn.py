"""The first thing that runs in a harness's sandbox: put the worktree and HOME in order, then become the harness."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import NoReturn

from . import worktree


def begin() -> NoReturn:
    with open("/input/turn.json") as file:
        plan = json.load(file)
    worktree.ensure(plan["base"], plan["agent"])
    for name, text in plan["files"].items():
        path = os.path.join(os.environ["HOME"], name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            file.write(text)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(plan["argv"][0], plan["argv"])
    except OSError as error:
        print(f"cannot run {plan['argv'][0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
