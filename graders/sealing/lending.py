"""What the candidate gets of the grader's objects: copies of their public data, and the right to call.

There is no request for an attribute that was not offered, and none to assign. What is reached as an attribute can be
read but not called, since nothing can tell what a call changes. So only a lent object's own methods change it.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Container, Iterator, MappingView
from enum import Enum, EnumMeta
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, cast

from graders.sealing import codec, handles, notes
from graders.sealing.callers import is_authors
from graders.sealing.codec import Encoder

RANDOM_GENERATORS = ("random.Random", "numpy.Generator", "numpy.RandomState")
# With these the candidate would choose, or foresee, what the grader draws next.
RANDOM_STATE = ("seed", "getstate", "setstate", "get_state", "set_state")
READING = frozenset(f"__{name}__" for name in ("len", "getitem", "iter", "contains", "bool", "lt", "le", "gt", "ge"))
EQUALITY = ("__eq__", "__hash__")
# What a subclass of UserDict, Sequence and the like inherits for reading.
INHERITED = READING | {"get", "keys", "values", "items", "index", "count"}
SPECIAL = READING | handles.ARITHMETIC | {"__enter__", "__exit__"}


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, Enum):
        return {"name": value.name, "value": value.value}
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if hasattr(value, name)]
    return {name: getattr(value, name) for name in (*getattr(value, "__dict__", ()), *slots) if name[:2] != "__"}


def _has_data(value: Any) -> bool:
    kind = type(value)
    return (
        kind.__name__ == "SimpleNamespace"
        or isinstance(value, Enum)
        or (is_authors(kind) and not isinstance(value, type))
    )


@cache
def _inherited(kind: Any) -> list[str]:
    bases = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "collections"]
    return sorted({name for base in bases for name in vars(base) if name in READING or name[0] != "_"})


def _offer(value: Any) -> tuple[list[str], list[str], dict[str, Any]]:
    """Return the names of a value's methods and properties, and its data."""
    kind = type(value)
    methods = []
    if callable(value):
        methods.append("__call__")
    if isinstance(value, Iterator):
        methods.append("__next__")
    if f"{kind.__module__.partition('.')[0]}.{kind.__name__}" in RANDOM_GENERATORS:
        public = [name for name in dir(kind) if name[0] != "_" and name not in RANDOM_STATE]
        return [name for name in public if callable(getattr(kind, name))], [], {}
    if isinstance(value, EnumMeta):
        return [*methods, "__iter__", "__len__", "__getitem__"], [], dict(value.__members__)
    if _has_data(value):
        members = {name: each for base in kind.__mro__[::-1] if is_authors(base) for name, each in vars(base).items()}
        attributes = _attributes(value)
        data = {name: each for name, each in attributes.items() if name[0] != "_"}
        offered = {name: each for name, each in members.items() if name[0] != "_" and name not in data}
        methods += [name for name in members if name in SPECIAL]
        methods += [name for name in _inherited(cast(Any, kind)) if name not in members]
        if len(data) == len(attributes):  # or comparing would be a way to guess at the private ones
            methods += [name for name in EQUALITY if members.get(name)]
        methods += [
            name for name, each in offered.items() if isinstance(each, (FunctionType, classmethod, staticmethod))
        ]
        return methods, [name for name in offered if name not in methods], data
    if not methods:
        notes.refuse(f"a {kind.__module__}.{kind.__name__} cannot be passed to the candidate; pass plain data")
    return methods, [], {}


class Lender:
    def __init__(self, outputs: Container[int]) -> None:
        self._outputs = outputs
        self._lent: dict[int, tuple[Any, tuple[str, ...]]] = {}
        self._numbers: dict[int, int] = {}
        self._passed: set[int] = set()
        """The objects that the grader itself passed or returned. The others are attributes of those."""

    def lend(self, value: Any, encoder: Encoder, depth: int) -> list[Any]:
        if isinstance(value, ModuleType):
            return ["module", value.__name__]
        if value is NotImplemented:
            return ["type", "NotImplemented"]
        if type(value) is type and value.__module__ == "builtins":
            return ["type", value.__name__]
        if hasattr(getattr(value, "__self__", value), "_stays_in_the_grader") and not _is_authors_method(value):
            notes.refuse("the grader itself cannot be passed to the candidate")
        methods, properties, data = _offer(value)
        # The processes of a pool lend to the same process of the candidate's.
        number = self._numbers.setdefault(id(value), os.getpid() << 32 | len(self._numbers))
        withheld = [
            name for name in _inherited(cast(Any, type(value))) if name not in INHERITED and _is_library(value, name)
        ]
        self._lent[number] = value, tuple(name for name in (*methods, *properties) if name not in withheld)
        if not encoder.in_attribute or id(value) in self._outputs:
            self._passed.add(number)
        start = len(encoder.objects)
        encoder.remember(value)
        was_in_attribute = encoder.in_attribute
        encoder.in_attribute = True
        values = encoder.each(data.values(), depth)
        encoder.in_attribute = was_in_attribute
        encoder.own(value, start)
        return ["copy", number, type(value).__name__, methods, properties, list(data), values]

    def note_passed(self, encoder: Encoder) -> None:
        """Note the objects that were met first as an attribute, and then passed as an argument."""
        self._passed.update(self._numbers[each] for each in encoder.repeated if each in self._numbers)

    def watch(self, value: Any) -> Callable[[], bool]:
        """As `codec.watch`, for a lent object too."""
        if id(value) not in self._numbers:
            return codec.watch(value)
        if not _has_data(value):
            return bool
        before = _public(value)
        return lambda: len(now := _public(value)) != len(before) or not all(map(operator.is_, before, now))

    def original(self, number: Any) -> Any:
        return self._lent[number][0]

    def is_passed(self, number: Any) -> bool:
        return number in self._passed

    def use(self, number: Any, name: Any, arguments: Any, named: Any) -> Any:
        """Call a method, or with `arguments` None read a property, if it was offered."""
        value, offered = self._lent[number]
        kind = type(value).__name__
        if name not in offered:
            notes.refuse(
                f"the candidate changes or copies the grader's {kind} object, which it may only read and call. Give "
                "that a method which makes the change or returns a copy, or pass plain data in self.candidate.output()",
                is_candidates=True,
            )
        if arguments is None:
            return getattr(value, name)
        if not self.is_passed(number):
            if name not in (*INHERITED, *EQUALITY) or isinstance(value, Iterator):
                notes.refuse(
                    f"the candidate calls the grader's {kind} object, which it reached as an attribute of another and "
                    "may only read. To allow that, the grader passes it, or names it in self.candidate.output(value)",
                    is_candidates=True,
                )
            if name == "__iter__":
                return list(value)
        result = (value if name == "__call__" else getattr(value, name))(*arguments, **named)
        return list(result) if name in INHERITED and isinstance(result, MappingView) else result  # type: ignore[call-overload]


def _public(value: Any) -> list[Any]:
    return [each for name, each in _attributes(value).items() if name[0] != "_"]


def _is_library(value: Any, name: str) -> bool:
    return not any(name in vars(base) for base in type(value).__mro__ if is_authors(base))


def _is_authors_method(value: Any) -> bool:
    """Return whether this is a method that the task's author wrote, and not one of TaskGrader's."""
    return hasattr(value, "__func__") and not value.__func__.__module__.startswith("graders.")
