"""A grader may replace its standard streams, or record warnings, around a call.

What the candidate prints then reaches the grader's stream as an answer. If it reads or warns, there is no score.
"""

from __future__ import annotations

import builtins
import io
import os
import stat
import sys
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any, NoReturn

from graders.sealing import notes

OUTPUTS = ("stdout", "stderr")


def replaced() -> list[str]:
    """Return the streams that the grader has replaced at this moment."""
    found = [name for name in OUTPUTS if _is_captured(name)]
    if sys.stdin is not sys.__stdin__ or type(builtins.input) is not BuiltinFunctionType:
        found.append("stdin")
    if _heeds_warnings():
        found.append("warnings")
    return found


def _is_captured(name: str) -> bool:
    if name == "stdout" and type(builtins.print) is not BuiltinFunctionType:
        return True
    stream = getattr(sys, name)
    if stream is getattr(sys, f"__{name}__") or stream is None:
        return False
    # The output of the process itself, where pytest also shows what it captured, may be read as a result.
    descriptor = _descriptor(stream)
    if descriptor is None:
        return True
    is_file = descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode)
    return is_file and not type(stream).__module__.startswith("_pytest")


def _descriptor(stream: Any) -> int | None:
    try:
        return int(stream.fileno()) if isinstance(stream, io.IOBase) else None
    except (OSError, ValueError):
        return None


def _heeds_warnings() -> bool:
    if not (warnings := sys.modules.get("warnings")):
        return False
    action, _, category, *_ = warnings.filters[0] if warnings.filters else ("default", None, None)
    is_recording = type(getattr(warnings, "_showwarnmsg_impl", None)) is BuiltinFunctionType
    is_pytests = "_pytest" in sys.modules and category is not Warning  # it records around every test
    return action == "error" or (is_recording and action != "ignore" and not is_pytests)


def deliver(printed: dict[str, str]) -> None:
    for name in OUTPUTS:
        if name in printed and _is_captured(name):
            stream, text = getattr(sys, name), str.__str__(printed[name])
            notes.said([text])
            if not isinstance(stream, io.IOBase) or type(builtins.print) is not BuiltinFunctionType:
                notes.refuse(f"it has replaced print or sys.{name}; capture output by redirecting it to an io.StringIO")
            stream.write(text)


class _Unreadable(io.RawIOBase):
    def __init__(self, complain: Callable[[str], None]) -> None:
        self._complain = complain

    def readable(self) -> bool:
        return True

    def readinto(self, _buffer: Any) -> NoReturn:
        self._complain("it reads input that the grader has replaced; use self.candidate.run(argv, input=text)")
        raise EOFError


class Streams:
    """The candidate's streams. One stays replaced until a message says that the grader's no longer is."""

    def __init__(self, complain: Callable[[str], None]) -> None:
        self._complain = complain
        self._undo: dict[str, Callable[[], object]] = {}
        self._captures: dict[str, Any] = {}

    def follow(self, names: list[str]) -> None:
        for name in [each for each in self._undo if each not in names]:
            self._undo.pop(name, bool)()
        for name in names:
            if name not in self._undo:
                self._undo[name] = self._hear_warnings() if name == "warnings" else self._replace(name)

    def _replace(self, name: str) -> Callable[[], object]:
        before = getattr(sys, name)
        if name == "stdin":
            sys.stdin = io.TextIOWrapper(io.BufferedReader(_Unreadable(self._complain)))
        else:
            if name not in self._captures:
                self._captures[name] = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", write_through=True)
            setattr(sys, name, self._captures[name])
        return lambda: setattr(sys, name, before)

    def _hear_warnings(self) -> Callable[[], object]:
        import warnings

        cause = "it gives a warning that the grader would record or raise; have it return or raise that instead"
        context = warnings.catch_warnings()
        context.__enter__()
        warnings.simplefilter("always")
        warnings.showwarning = lambda *_, **__: self._complain(cause)
        return lambda: context.__exit__(None, None, None)

    def take(self) -> dict[str, str]:
        printed = {}
        for name, capture in list(self._captures.items()):
            if not capture.closed and (data := capture.buffer.getvalue()):
                printed[name] = data.decode(errors="replace")
                capture.seek(0)
                capture.truncate()
        return printed
