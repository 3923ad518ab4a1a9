"""Stops a sealed grader from running the candidate's code by accident, and says what it tried.

The grader is trusted and the files in its view are not. These guards are not a sandbox for the grader.
"""

from __future__ import annotations

import marshal
import os
import sys
from types import FrameType
from typing import Any, NoReturn

from graders import places
from graders.sealing import Unsealable

# Classes written in C, whose instances are data and whose attributes a pickle cannot set.
PLAIN_PICKLES = {
    "builtins": ("set", "frozenset", "complex", "bytearray", "range", "slice"),
    "collections": ("OrderedDict", "deque"),
    "datetime": ("date", "time", "datetime", "timedelta", "timezone"),
}
LIBRARY_FOLDERS = (os.path.dirname(os.__file__), "<frozen ")
MAX_REMEMBERED = 100_000

_settings: dict[str, Any] = {}
_opened: set[str] = set()
_texts: set[int] = set()
exposed = False
"""Whether this process has read anything that the candidate wrote."""


def settings() -> dict[str, Any]:
    return _settings


def install() -> None:
    if _settings:
        return
    with open(places.SETTINGS, "rb") as file:
        _settings.update(marshal.load(file))
    imports.install()
    source.install()
    sys.addaudithook(_hear)


def refuse(cause: str) -> NoReturn:
    """Leaves a mark as well as raising, because a grader may catch the exception and score anyway."""
    with open(f"{places.UNSEALABLE}/{os.urandom(8).hex()}", "w") as file:
        file.write(cause)
    raise Unsealable(cause)


def note_text(text: str) -> None:
    """Remember text that the candidate supplied, so that it is not later run as code."""
    if len(_texts) < MAX_REMEMBERED:
        _texts.add(hash(text.strip().encode(errors="replace")))


def caller(frame: FrameType | None, *passing: str) -> FrameType | None:
    """The first frame outside these packages and ours."""
    while frame and (package_of(frame) in passing or frame.f_globals.get("__package__") == __package__):
        frame = frame.f_back
    return frame


def package_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""


def is_installed(path: str) -> bool:
    return path.startswith(LIBRARY_FOLDERS) or "-packages/" in f"{path}/"


def own_package() -> str:
    return str(_settings["entrypoint"] or "").replace(":", ".").partition(".")[0]


def is_library(frame: FrameType | None) -> bool:
    """Whether this is code that the task's author did not write."""
    return frame is not None and is_installed(frame.f_code.co_filename) and package_of(frame) != own_package()


def _hear(event: str, details: tuple[Any, ...]) -> None:
    if guard := _GUARDS.get(event):
        guard(*details)


def _on_open(path: Any, _mode: Any, flags: int) -> None:
    global exposed
    if isinstance(path, int) or flags & os.O_WRONLY:
        return
    name = os.path.abspath(os.fsdecode(path))
    if name.startswith(f"{places.SCRATCH}/") and not name.endswith(".py"):
        exposed = True
        if name.startswith(f"{places.CHECKOUT}/"):
            _opened.add(name)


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
    elif not {name, os.path.basename(name)} & set(_settings["programs"]):
        if is_library(caller(sys._getframe(), "subprocess", "os", "asyncio", "concurrent", "threading")):
            raise PermissionError(f"a sealed grader may not start {name}")  # libraries probe, and cope with a no
        refuse(f"it starts {name}; run that with self.candidate.run([...]), or list it in grader.programs")


def _on_unpickle(module: str, name: str) -> None:
    if not exposed or name in PLAIN_PICKLES.get(module, ()):
        return
    # A pickle is the grader's own if a private file is open and no scratch file is, or if it passes between
    # the grader's processes.
    is_own = {path.split("/")[1] for path in _open_files()} & {"input", "tmp"} == {"input"}
    if not is_own and package_of(caller(sys._getframe(), "pickle")) != "multiprocessing":
        refuse("it unpickles a class after reading the candidate's files; use JSON or .npy")


def _open_files() -> list[str]:
    return [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]


def _on_compile(code: Any, filename: Any) -> None:
    if not isinstance(code, bytes) or package_of(caller(sys._getframe())) == "ast":
        return
    if isinstance(filename, str) and not filename.startswith("<"):
        _on_run_file(filename)
    while _opened:
        try:
            if os.path.getsize(path := _opened.pop()) < 1 << 20:
                with open(os.open(os.fsencode(path), os.O_RDONLY), errors="replace") as file:
                    note_text(file.read())
                _opened.discard(path)
        except OSError:
            continue
    if code.strip() and hash(code.strip()) in _texts and not is_library(caller(sys._getframe())):
        refuse("it evaluates text that the candidate supplied; parse it, or pass it to self.candidate.run([...])")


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
    "pickle.find_class": _on_unpickle,
    "compile": _on_compile,
    "cpython.run_file": _on_run_file,
}

from graders.sealing import imports, source  # noqa: E402 (they call back into this module)
