"""Our code that runs inside sandboxes. It is mounted rather than built in, so any image with Python will do."""

from functools import cache
from pathlib import Path

import graders
from sandbox import trees
from sandbox.spec import Mount

TARGET = "/opt/appliance"
CORAL = f"""\
#!/usr/bin/env -S python3 -I -S
import gc, sys
sys.path.insert(0, "{TARGET}")
gc.disable()  # collecting is a sixth of the time that a short command takes
from {{main}} import main
gc.freeze()
gc.enable()
main()
"""


def for_grading(folder: Path) -> Mount:
    root = Path(graders.__file__).parent
    return Mount(trees.stage(folder, {"graders": root, "coral": root / "compat"}, {}), TARGET)


@cache
def for_agents(folder: Path, main: str = "appliance.turns.coral_cli.main") -> Mount:
    """Return the mount of every driver's guest code, under the names that it has here.

    `coral` runs the module `main`.
    """
    root = Path(__file__).parents[1]
    packages = {str(path.relative_to(root.parent)): path for path in (root / "turns/coral_cli", *root.glob("*/guest"))}
    programs = {path.name: path.read_bytes() for path in root.glob("*/guest/*.mjs")}
    return Mount(trees.stage(folder, packages, programs | {"bin/coral": CORAL.format(main=main).encode()}), TARGET)


def python(module: str) -> list[str]:
    """Return the command that runs a guest module's `main`, with nothing from the working directory on the path."""
    return ["python3", "-s", "-u", "-c", f"import sys; sys.path[0] = {TARGET!r}; import {module} as m; m.main()"]
