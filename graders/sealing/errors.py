"""Exceptions as data: a built-in type's name, the real type's name, and text."""

from __future__ import annotations

import builtins
from typing import Any

from graders.sealing import CandidateError, callers

# These would end the receiver, or end one of its loops as if all had gone well.
NEVER = (StopIteration, StopAsyncIteration)
# These cannot be made from a message alone.
AWKWARD = ("UnicodeDecodeError", "UnicodeEncodeError", "UnicodeTranslateError", "ExceptionGroup", "BaseExceptionGroup")


def builtin_base(kind: type) -> str:
    return next(
        base.__name__ for base in kind.__mro__ if base.__module__ == "builtins" and base.__name__ not in AWKWARD
    )


def safe_base(name: Any) -> type[Exception]:
    kind = getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, Exception) and not issubclass(kind, NEVER) and name not in AWKWARD:
        return kind
    return CandidateError


def lineage(kind: type) -> list[tuple[str, str]]:
    """The module and name of an exception class, and of each of its bases."""
    return [(base.__module__, base.__name__) for base in kind.__mro__ if issubclass(base, Exception)]


def loaded(module: str, name: str) -> type[Exception] | None:
    """This side's exception class of that name, if its module has been imported."""
    kind = callers.loaded_class(module, name)
    return (
        kind if kind and issubclass(kind, Exception) and not issubclass(kind, NEVER) and name not in AWKWARD else None
    )


def make(kind: type[Exception], text: str) -> Any:
    """Without calling a constructor of the task's, whose parameters are unknown."""
    error = kind.__new__(kind, text)
    error.args = (text,)
    return error


def subclass(name: str, parent: type[Exception]) -> type[Exception]:
    """Stands for one of the candidate's exception classes. It goes to another process as its built-in base."""
    base = safe_base(builtin_base(parent))
    return type(name, (parent,), {"__reduce__": lambda error: (base, error.args, vars(error))})
