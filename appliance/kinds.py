"""The registry of kinds of work. It imports little, since every command reads it.

A package that drives work has `KINDS` in its `__init__`, a module `tables`, and a module `drivers` with a function
`create(parts)`. docs/architecture.md describes each.
"""

import os
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

EXTRA_PACKAGES = "APPLIANCE_KINDS"
"""An environment variable that names more such packages, with commas."""
PACKAGES = ("appliance.runs", "appliance.swarms", "appliance.workflows")


class Kind(NamedTuple):
    name: str
    """The kind's ids start with this and a hyphen."""
    command: str
    """The kind's group of commands, such as `runs` in `appliance runs list`."""
    path: str
    """The kind's path in the API, below /v1."""
    folder: str
    """The folder of the home in which each piece of it has a folder of its own."""
    ended_event: str
    about: str


def packages() -> list[str]:
    return [*PACKAGES, *filter(None, os.environ.get(EXTRA_PACKAGES, "").split(","))]


def modules(name: str) -> list[ModuleType]:
    """Import the module with this name from each package."""
    return [import_module(f"{package}.{name}") for package in packages()]


@cache
def by_name() -> dict[str, Kind]:
    return {kind.name: kind for package in packages() for kind in import_module(package).KINDS}


def folders() -> list[str]:
    return list(dict.fromkeys(kind.folder for kind in by_name().values()))
