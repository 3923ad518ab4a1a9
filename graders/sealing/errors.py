"""Exceptions as data: a class is its module, its name and its bases, and an instance is its text and attributes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import MemberDescriptorType
from typing import Any

from graders.sealing import CandidateError, callers

STOP = ["builtins", "StopIteration", []]
# These would end the receiver, or end one of its loops as if all had gone well.
LOOP_ENDERS = (StopIteration, StopAsyncIteration)
# These cannot be made from plain data, so they arrive as their bases.
NEED_ARGUMENTS = ("ExceptionGroup", "BaseExceptionGroup")
# Only their constructors check that their fields fit together.
CHECKED = (UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError)
# What built-in exceptions hold outside their `__dict__`.
FIELDS = ("errno", "strerror", "filename", "filename2", "name", "path", "msg", "lineno", "offset", "text")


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
    base: Any = next(each for each in parents[0].__mro__ if each.__module__ == "builtins")
    members = {
        "__reduce__": lambda error: (base, (str(error),), vars(error)),
        "__str__": lambda error: vars(error).get("_text_") or base.__str__(error),
    }
    return type(name, parents, members)


def state(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return an exception's arguments and attributes. An exception among them is given as its text."""
    fields = [name for name in FIELDS if isinstance(getattr(type(error), name, None), MemberDescriptorType)]
    found = {name: value for name in fields if (value := getattr(error, name, None)) is not None} | vars(error)
    return tuple(map(_flat, error.args)), {name: _flat(value) for name, value in found.items() if name[:2] != "__"}


def _flat(value: Any) -> Any:
    return str(value) if isinstance(value, BaseException) else value


def make(kind: type[Exception], text: str, arguments: Any, attributes: Any) -> Any:
    """Make an exception without the task's constructor, whose parameters are unknown. No attribute hides a method."""
    if issubclass(kind, CHECKED):
        try:
            return kind(*tuple.__iter__(arguments))
        except TypeError:
            return UnicodeError(text)
    error = kind.__new__(kind, text)
    error.args = tuple(tuple.__iter__(arguments))
    for name, value in dict.items(attributes):
        member = getattr(kind, name, None)
        if name in FIELDS and isinstance(member, MemberDescriptorType):
            with suppress(AttributeError, TypeError):
                setattr(error, name, value)
        elif name[:2] != "__" and not callable(member):
            vars(error)[name] = value
    if kind.__module__ == __name__:
        vars(error)["_text_"] = text
    return error
