"""Exceptions as data: a class is its module, its name and its bases."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from graders.sealing import CandidateError, callers

STOP = ["builtins", "StopIteration", []]
# These would end the receiver, or end one of its loops as if all had gone well.
LOOP_ENDERS = (StopIteration, StopAsyncIteration)
# These cannot be made from a message alone, so they arrive as their bases.
NEED_ARGUMENTS = (
    "UnicodeDecodeError",
    "UnicodeEncodeError",
    "UnicodeTranslateError",
    "ExceptionGroup",
    "BaseExceptionGroup",
)


def describe(kind: type) -> list[Any]:
    is_known = kind.__module__ == "builtins" and kind.__name__ not in NEED_ARGUMENTS
    bases = [] if is_known else [describe(base) for base in kind.__bases__ if issubclass(base, BaseException)]
    return [kind.__module__, kind.__name__, bases]


def rebuild(description: Any, is_shared: Callable[[type], bool]) -> type[Exception]:
    """Return this side's own class if it is built in or shared. Otherwise one that stands for it."""
    module, name, bases = description
    kind = callers.loaded_class(module, name)
    is_usable = (
        kind and issubclass(kind, Exception) and not issubclass(kind, LOOP_ENDERS) and name not in NEED_ARGUMENTS
    )
    if kind and is_usable and (module == "builtins" or is_shared(kind)):
        return kind
    parents: Any = tuple(dict.fromkeys(rebuild(base, is_shared) for base in bases))
    return _stand_in(module, name[:80], parents) if parents else CandidateError


@cache
def _stand_in(_module: str, name: str, parents: tuple[type[Exception], ...]) -> type[Exception]:
    """Make a class that stands for the other side's exception. It pickles as its built-in base."""
    base = next(each for each in parents[0].__mro__ if each.__module__ == "builtins")
    return type(name, parents, {"__reduce__": lambda error: (base, error.args, vars(error))})


def make(kind: type[Exception], text: str) -> Any:
    """Make an exception without calling the task's constructor, whose parameters are unknown."""
    error = kind.__new__(kind, text)
    error.args = (text,)
    return error
