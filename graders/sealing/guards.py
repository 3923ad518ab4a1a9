"""Stops a sealed grader from running the candidate's code by accident, and says what it tried.

The grader is trusted and the files in its view are not. These guards are not a sandbox for the grader.
"""

from __future__ import annotations

import os
import sys
from functools import cache, lru_cache
from typing import Any

from graders import places
from graders.sealing import dropped, files, imports, meters, notes, pickles, source
from graders.sealing.callers import caller, is_library, package_of
from graders.sealing.notes import refuse


@cache
def install() -> None:
    imports.install()
    source.install()
    meters.install()
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, details: tuple[Any, ...]) -> None:
    if guard := _GUARDS.get(event):
        guard(*details)


def _on_open(path: Any, _mode: Any, flags: int) -> None:
    if isinstance(path, int) or flags & (os.O_WRONLY | os.O_TRUNC):
        return
    name = os.path.abspath(os.fsdecode(path))
    if places.is_below(name, places.SCRATCH) and not _is_bookkeeping():
        dropped.check(name, dropped.WROTE)
        if any(files.walk(name, depth=0)):  # a folder is opened only to be listed or cleared away
            dropped.check(name, dropped.REMOVED)
        if name.endswith(".py"):
            source.check_not_inspected(name)
        elif files.is_candidates(name):
            notes.add(notes.OPENED, [name])


def _on_database(name: Any) -> None:
    dropped.check(os.fsdecode(name).removeprefix("file:").partition("?")[0], dropped.WROTE, dropped.REMOVED)


def _on_list(folder: Any) -> None:
    if isinstance(folder, int) or _is_bookkeeping() or is_library(caller(sys._getframe(), "os", "glob", "pathlib")):
        return
    name = os.path.abspath(os.fsdecode(folder or "."))
    dropped.check_folder(name)
    if places.is_below(name, places.CHECKOUT):
        notes.add(notes.OPENED, [name])


def _on_temporary(path: str | bytes) -> None:
    notes.add(notes.TEMPORARY, [path])


def _is_bookkeeping() -> bool:
    """Return whether sealing itself raised the current audit event."""
    frame = sys._getframe(2).f_back
    return frame is not None and frame.f_globals.get("__name__") in (files.__name__, notes.__name__)


def _on_start(program: Any, arguments: Any, *rest: Any) -> None:
    name = os.fsdecode(program)
    env = rest[-1] if rest and rest[-1] is not None else os.environ
    if "/" not in name:
        found = (f"{folder}/{name}" for folder in os.get_exec_path(env))
        name = next((path for path in found if os.access(path, os.X_OK)), name)
    if os.path.dirname(name) == os.path.dirname(places.PYTHON):
        for option in map(os.fsdecode, arguments[1:]):
            if option[:1] != "-" or option[1:2] in ("c", "m", "W", "X"):
                break
            if "S" in option:
                refuse("it starts Python with -S, which would switch the stand-ins off")
    elif not {name, os.path.basename(name)} & set(notes.settings()["programs"]):
        if is_library(caller(sys._getframe(), "subprocess", "os", "asyncio", "concurrent", "threading")):
            raise PermissionError(f"a sealed grader may not start {name}")  # libraries probe, and cope with a no
        refuse(f"it starts {name}; run that with self.candidate.run([...]), or list it in grader.programs")


def _on_compile(code: Any, filename: Any) -> None:
    if not isinstance(code, bytes) or package_of(frame := caller(sys._getframe())) == "ast":
        return
    if isinstance(filename, str) and not filename.startswith("<"):
        _on_run_file(filename)
    if (text := code.strip()) and not is_library(frame):
        supplied = [notes.read(notes.SAID), notes.read(notes.KNOWN), *map(_content, set(notes.entries(notes.OPENED)))]
        if any(text in each and text in map(bytes.strip, each.split(b"\0")) for each in supplied):
            refuse("it evaluates text that the candidate supplied; parse it, or pass it to self.candidate.run([...])")


@lru_cache(maxsize=16)
def _content(path: str) -> bytes:
    return files.content(path, notes.MAX_BYTES) if os.path.isfile(path) else b""


def _on_run_file(filename: str) -> None:
    path = os.path.abspath(filename)
    if (
        places.is_below(path, places.CHECKOUT)
        and not (path.endswith(".py") and os.path.isfile(path))
        and not os.path.isdir(path)
    ):
        refuse(f"it runs {os.path.relpath(path, places.CHECKOUT)!a} as Python, but only .py files have stand-ins")


_GUARDS: dict[str, Any] = {
    "open": _on_open,
    "subprocess.Popen": _on_start,
    "os.exec": _on_start,
    "os.posix_spawn": _on_start,
    "os.system": lambda _command: _on_start("/bin/sh", ()),
    "sqlite3.connect": _on_database,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "tempfile.mkstemp": _on_temporary,
    "tempfile.mkdtemp": _on_temporary,
    "pickle.find_class": pickles.check,
    "compile": _on_compile,
    "cpython.run_file": _on_run_file,
}
