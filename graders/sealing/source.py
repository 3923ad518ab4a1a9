"""A stand-in's text can be run, and nothing else: a grader that measured or searched it would score the wrong thing."""

from __future__ import annotations

import builtins
import io
import os
import sys
from typing import Any, NoReturn

from graders import places
from graders.sealing import callers, dropped, files, notes

MARK = b"# A stand-in for a file of "
ONLY_AST = 0x400
# These read a file in order to run it, copy it or show a traceback.
ALLOWED_READERS = ("runpy", "pkgutil", "shutil", "linecache", "tokenize", "_pytest")
STATUS_USES = {dropped.WROTE: {"st_size", "getsize", "st_mtime", "getmtime"}, dropped.SET_MODE: {"st_mode"}}

_open = io.open
_stat = os.stat
_access = os.access
_exec = exec
_compile = compile


def stand_in(path: str, size: int) -> bytes:
    call = f"__import__('graders.sealing.standin').sealing.standin.attach({path!a})"
    return MARK + f"{size} bytes in the candidate's sandbox.\n{call}\n".encode()


def real_size(path: Any) -> int | None:
    """Return the size of the file that a stand-in replaces, or None if `path` is not a stand-in."""
    if isinstance(path, int) or not os.fsdecode(path).endswith(".py"):
        return None
    if not places.is_below(os.path.abspath(os.fsdecode(path)), places.SCRATCH):
        return None
    try:
        with _open(path, "rb") as file:
            start = file.read(len(MARK) + 24)
    except OSError:
        return None
    return int(start[len(MARK) :].split()[0]) if start.startswith(MARK) else None


class SealedFile(io.BytesIO):
    def __init__(self, path: str) -> None:
        self.name = path

    def read(self, *_: Any) -> Any:
        return SealedText(self.name)

    def readline(self, *_: Any) -> NoReturn:
        notes.refuse(_misuse(self.name))

    readlines = readinto = getbuffer = __next__ = readline


class SealedText:
    """A stand-in's text. It counts against the grader from the moment it is read until it is run.

    So a use that we cannot see, such as a `re.search` whose TypeError is caught, still yields no score.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._mark = notes.mark(_misuse(path))

    def decode(self, *_: Any) -> SealedText:
        return self

    def for_running(self) -> bytes:
        if os.path.exists(self._mark):
            os.unlink(self._mark)
        with _open(self._path, "rb") as file:
            return file.read()

    def _misused(self, *_: Any) -> NoReturn:
        notes.refuse(_misuse(self._path))

    __getattr__ = __len__ = __iter__ = __contains__ = __getitem__ = __add__ = __radd__ = _misused
    __eq__ = __str__ = __format__ = __bytes__ = __repr__ = _misused


def _misuse(path: str) -> str:
    name = os.path.relpath(path, places.CHECKOUT)
    return f"it reads the text of {name!a}, which is a stand-in; use self.candidate.source({name!a})"


def check_not_inspected(path: str) -> None:
    """Refuse `inspect.getsource` on a stand-in. It reads by way of the modules that also show tracebacks."""
    asker = callers.caller(sys._getframe(), "linecache", "tokenize")
    if asker and asker.f_back and asker.f_back.f_code.co_name == "getsourcelines" and files.is_candidates(path):
        notes.refuse(_misuse(path))


def _guarded_open(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
    if "r" not in mode or real_size(file) is None:
        return _open(file, mode, *rest, **options)
    if callers.package_of(callers.caller(sys._getframe(), "pathlib")) in ALLOWED_READERS:
        return _open(file, mode, *rest, **options)
    return SealedFile(os.path.abspath(os.fsdecode(file)))


def _guarded_stat(path: Any, **options: Any) -> os.stat_result:
    try:
        status = _stat(path, **options)
    except FileNotFoundError:
        if options.get("dir_fd") is None:
            dropped.check(path, dropped.WROTE)
        raise
    if options.get("dir_fd") is None and notes.has(notes.DROPPED):
        _check_status(path)
    if options.get("dir_fd") is not None or (size := real_size(path)) is None:
        return status
    parts: Any = status.__reduce__()[1]
    fields, named = parts
    return os.stat_result((*fields[:6], size, *fields[7:]), named)


def _check_status(path: Any) -> None:
    """The names in the code that asks tell which parts of a file's status it uses."""
    asker = sys._getframe(1).f_back
    while asker and callers.package_of(asker) in ("os", "genericpath", "pathlib"):
        asker = asker.f_back
    if asker and callers.package_of(asker) != "graders" and not callers.is_library(asker):
        names = asker.f_code.co_names
        changes = [change for change, uses in STATUS_USES.items() if not uses.isdisjoint(names)]
        dropped.check(path, dropped.REMOVED, *changes)


def _guarded_access(path: Any, mode: int, **options: Any) -> bool:
    if options.get("dir_fd") is None:
        dropped.check(path, dropped.REMOVED, *([dropped.SET_MODE] if mode else []))
        if not os.path.lexists(path):
            dropped.check(path, dropped.WROTE)
    return _access(path, mode, **options)


def _guarded_exec(code: Any, globals: Any = None, locals: Any = None, **options: Any) -> None:
    if globals is None:
        frame = sys._getframe(1)
        globals = frame.f_globals
        if locals is None:
            locals = frame.f_locals
    if type(code) in (SealedText, str, bytes):  # compiled here, so as not to inherit this file's __future__ import
        code = _guarded_compile(code, "<string>", "exec")
    _exec(code, globals, locals, **options)


def _guarded_compile(
    source: Any, filename: Any, mode: str, flags: int = 0, dont_inherit: bool = False, *rest: Any, **options: Any
) -> Any:
    if type(source) is SealedText:
        source = source._misused() if flags & ONLY_AST else source.for_running()
    return _compile(source, filename, mode, flags, True, *rest, **options)


def install() -> None:
    builtins.open = io.open = _guarded_open
    builtins.exec = _guarded_exec
    builtins.compile = _guarded_compile
    os.stat = _guarded_stat
    os.access = _guarded_access
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        abilities.update(guard for real, guard in ((_stat, os.stat), (_access, os.access)) if real in abilities)
