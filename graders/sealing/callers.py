"""Tells the code that a task's author wrote from the libraries that it uses."""

from __future__ import annotations

import os
import sys
from types import FrameType

from graders.sealing import notes

LIBRARY_FOLDERS = (os.path.dirname(os.__file__), "<frozen ")


def caller(frame: FrameType | None, *passing: str) -> FrameType | None:
    """Return the first frame outside these packages and ours."""
    while frame and (package_of(frame) in passing or frame.f_globals.get("__package__") == __package__):
        frame = frame.f_back
    return frame


def package_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""


def own_package() -> str:
    return str(notes.settings()["entrypoint"] or "").replace(":", ".").partition(".")[0]


def _is_installed(path: str, package: str) -> bool:
    return (path.startswith(LIBRARY_FOLDERS) or "-packages/" in f"{path}/") and package != own_package()


def is_library(frame: FrameType | None) -> bool:
    """Return whether this is code that the task's author did not write."""
    return frame is not None and _is_installed(frame.f_code.co_filename, package_of(frame))


def loaded_class(module: str, name: str) -> type | None:
    """Return this side's class of that name, if its module has been imported."""
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return kind if issubclass(type(kind), type) else None


def is_authors(kind: type) -> bool:
    """Return whether the task's author wrote this class."""
    package = str(kind.__module__).partition(".")[0]
    if package in (*sys.builtin_module_names, "graders"):
        return False
    return not _is_installed(getattr(sys.modules.get(kind.__module__), "__file__", None) or "", package)
