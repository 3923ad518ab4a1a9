"""What the candidate gets of the grader's objects: copies of their public data, and the right to call.

There is no request for an attribute, so nothing can be reached by walking from a lent object.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from graders.sealing import guards
from graders.sealing.codec import Encoder

RANDOM_GENERATORS = ("random.Random", "numpy.Generator", "numpy.RandomState")


class CannotCross(TypeError):
    pass


def _is_own(kind: type) -> bool:
    """Whether the task's author wrote this class."""
    if kind.__module__ in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return not guards.is_installed(file) or kind.__module__.partition(".")[0] == guards.own_package()


def public_data(value: Any) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if hasattr(value, name)]
    names = [*getattr(value, "__dict__", ()), *slots]
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def assign(value: Any, fields: Any) -> None:
    """Take over what the candidate assigned to its copy: existing public data, and never a method."""
    for name, old in public_data(value).items():
        if name in dict.keys(fields) and not callable(old) and fields[name] is not old:
            setattr(value, name, fields[name])


class Lender:
    def __init__(self) -> None:
        self._lent: dict[int, tuple[Any, tuple[str, ...]]] = {}
        self._numbers: dict[int, int] = {}

    def lend(self, value: Any, encoder: Encoder, depth: int) -> list[Any]:
        kind = type(value)
        if isinstance(value, ModuleType):
            return ["module", value.__name__]
        if kind is type and value.__module__ == "builtins":
            return ["type", value.__name__]
        if hasattr(getattr(value, "__self__", value), "_stays_in_the_grader") and not _is_own_method(value):
            raise CannotCross("the grader itself cannot be passed to the candidate")
        methods, properties, data = self._offer(value)
        number = self._numbers.setdefault(id(value), len(self._numbers))
        self._lent[number] = value, (*methods, *properties)
        encoder.remember(value)
        return ["copy", number, kind.__name__, methods, properties, list(data), encoder.each(data.values(), depth)]

    def _offer(self, value: Any) -> tuple[list[str], list[str], dict[str, Any]]:
        kind = type(value)
        methods = ["__call__"] * callable(value) + ["__next__"] * isinstance(value, Iterator)
        if f"{kind.__module__.partition('.')[0]}.{kind.__name__}" in RANDOM_GENERATORS:
            return [name for name in dir(kind) if name[0] != "_" and callable(getattr(kind, name))], [], {}
        if kind.__name__ == "SimpleNamespace" or (_is_own(kind) and not isinstance(value, type)):
            members = {
                name: member for base in reversed(kind.__mro__) if _is_own(base) for name, member in vars(base).items()
            }
            data = public_data(value)
            offered = {name: member for name, member in members.items() if name[0] != "_" and name not in data}
            methods += [
                name for name in ("__len__", "__getitem__", "__iter__", "__contains__", "__lt__") if name in members
            ]
            methods += [
                name
                for name, member in offered.items()
                if isinstance(member, (FunctionType, classmethod, staticmethod))
            ]
            return methods, [name for name in offered if name not in methods], data
        if not methods:
            raise CannotCross(f"a {kind.__module__}.{kind.__name__} cannot be passed to the candidate; pass plain data")
        return methods, [], {}

    def has_lent(self, value: Any) -> bool:
        return id(value) in self._numbers

    def original(self, number: Any) -> Any:
        return self._lent[number][0]

    def use(self, number: Any, name: Any, arguments: Any, named: Any, assigned: Any) -> Any:
        """Call a method, or with `arguments` None read a property, if it was offered."""
        value, offered = self._lent[number]
        if name not in offered:
            raise AttributeError("the grader does not offer that")
        assign(value, assigned)
        member = value if name == "__call__" else getattr(value, name)
        return member if arguments is None else member(*arguments, **named)


def _is_own_method(value: Any) -> bool:
    """A method that the task's author wrote and chose to pass, and not one of TaskGrader's."""
    return hasattr(value, "__func__") and not value.__func__.__module__.startswith("graders.")
