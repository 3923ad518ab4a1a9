"""Our code that runs inside sandboxes. It is mounted rather than built in, so any image with Python will do."""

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
from coral_cli.main import main
gc.freeze()
gc.enable()
main()
"""


def for_grading(cache: Path) -> Mount:
    root = Path(graders.__file__).parent
    return Mount(trees.stage(cache, {"graders": root, "coral": root / "compat"}, {}), TARGET)


def for_agents(cache: Path) -> Mount:
    package = Path(__file__).parents[1] / "turns" / "coral_cli"
    return Mount(trees.stage(cache, {"coral_cli": package}, {"bin/coral": CORAL.encode()}), TARGET)


def python(module: str) -> list[str]:
    """Runs `main` in one of those modules, with nothing from the working directory on the path."""
    return ["python3", "-s", "-u", "-c", f"import sys; sys.path[0] = {TARGET!r}; import {module} as m; m.main()"]
