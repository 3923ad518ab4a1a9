"""Enums, named tuples and dataclasses, which cross as values when both sides define them alike."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from enum import Enum, Flag
from functools import cache, lru_cache
from typing import Any

from graders.sealing import callers, notes

STANDARD_BASES = ("builtins", "enum", "typing", "abc")
# What `dataclass`, `namedtuple` and `Enum` write for themselves, and what only runs as an instance is made.
GENERATED = re.compile(
    "__(init|post_init|new|repr|str|format|eq|hash|lt|le|gt|ge|setattr|delattr|replace|annotate_func)__"
    "|__(getstate|setstate|getnewargs|reduce_ex)__|_make|_replace|_asdict|_generate_next_value_|_new_member_"
)


def _fields(kind: Any) -> list[str] | None:
    if issubclass(kind, Enum):
        return [f"{name}={member.value!r}" for name, member in kind.__members__.items()]
    if issubclass(kind, tuple):
        return list(getattr(kind, "_fields", ())) or None
    if "__dataclass_params__" in vars(kind):
        import dataclasses

        return [field.name for field in dataclasses.fields(kind)]
    return None


def method_files(kind: type) -> set[str]:
    """The files in which a class's own methods and properties are written."""
    files = set()
    for base in kind.__mro__:
        for name, member in vars(base).items():
            for attribute in ("fget", "func", "__func__", "__wrapped__"):
                if not isinstance(member, Enum):
                    member = getattr(member, attribute, member)
            code = getattr(member, "__code__", None)
            if (
                code
                and not GENERATED.fullmatch(name)
                and {base.__module__, member.__module__}.isdisjoint(STANDARD_BASES)
            ):
                files.add(code.co_filename)
    return files


def shape(kind: type) -> str | None:
    """Return a digest that two classes share if they are alike. None if `kind` is not a record.

    Methods have to come from identical files. Otherwise the candidate could name the grader's reference solution.
    """
    return _shape(kind) if issubclass(kind, (Enum, tuple)) or "__dataclass_params__" in vars(kind) else None


@cache
def _shape(kind: Any) -> str | None:
    if (fields := _fields(kind)) is None:
        return None
    from hashlib import sha256

    sources = []
    for path in method_files(kind):
        try:
            with open(path, "rb") as file:
                sources.append(sha256(file.read()).hexdigest())
        except OSError:
            return None
    family = issubclass(kind, Enum), issubclass(kind, tuple)
    return sha256(repr((kind.__name__, family, fields, sorted(sources))).encode()).hexdigest()


def named(name: str) -> list[type]:
    """Return the classes of that name which this process has defined so far."""
    state = len(sys.modules), *(len(base.__subclasses__()) for base in (object, tuple, Enum))
    return _classes(state).get(name, [])


@lru_cache(maxsize=1)
def _classes(_state: object) -> dict[str, list[type]]:
    found: dict[str, list[type]] = {}
    waiting: list[type] = [object]
    seen = set()
    while waiting:
        children: list[type] = type.__subclasses__(waiting.pop())
        for kind in children:
            if id(kind) not in seen:
                seen.add(id(kind))
                found.setdefault(kind.__name__, []).append(kind)
                waiting.append(kind)
    return found


def find(module: str, name: str, digest: str, accepts: Callable[[type], bool]) -> type | None:
    """Return the record class with this name and shape.

    Of several, prefer the latest from a module of the same name.
    """
    alike = [kind for kind in reversed(named(name)) if accepts(kind) and shape(kind) == digest]
    return next((kind for kind in alike if kind.__module__ == module), alike[0] if alike else None)


def check_enums() -> None:
    """Withhold the score if the grader has an enum like one whose members came as handles, since `is` cannot be
    intercepted.
    """
    for name, *members in (entry.split(" ") for entry in set(notes.entries(notes.ENUMS))):
        for kind in named(name):
            if issubclass(kind, Enum) and callers.is_authors(kind) and set(kind.__members__) & set(members):
                notes.mark(
                    f"the candidate's enum {name} cannot be compared with the grader's. Both need the same members "
                    "and, if it has methods, identical files, and the grader has to import it before the call",
                    is_candidates=True,
                )


def is_whole(value: Any) -> bool:
    """Return whether a record holds nothing but its fields."""
    fields = _fields(type(value)) or ()
    if isinstance(value, Enum):
        return True
    return set(getattr(value, "__dict__", ())) <= set(fields) and all(hasattr(value, name) for name in fields)


def take_apart(value: Any) -> list[Any]:
    if isinstance(value, Enum):
        return [value.value if isinstance(value, Flag) else value.name]
    return [getattr(value, name) for name in _fields(type(value)) or ()]


def put_together(kind: Any, parts: list[Any]) -> Any:
    """Build an enum's member or a named tuple. A dataclass is made empty and then filled, since it may hold itself."""
    if issubclass(kind, Enum):
        return kind(int(parts[0])) if issubclass(kind, Flag) else kind[parts[0]]
    if len(parts) != len(kind._fields):
        raise ValueError("a named tuple has the wrong number of fields")
    return tuple.__new__(kind, parts)


def fill(value: Any, parts: list[Any]) -> None:
    for at, name in enumerate(_fields(type(value)) or ()):
        object.__setattr__(value, name, parts[at])


@cache
def _stand_in_type(fields: tuple[str, ...]) -> type:
    # `namedtuple` would evaluate the names.
    members: dict[str, Any] = {name: property(lambda self, at=at: self[at]) for at, name in enumerate(fields)}  # type: ignore[misc]
    members |= {
        "_fields": fields,
        "_asdict": lambda self: dict(zip(fields, self)),
        "__reduce__": lambda self: (with_names, (list(self), list(fields))),
        "__slots__": (),
    }
    return type("Record", (tuple,), members)


def with_names(items: list[Any], names: list[str]) -> Any:
    """Return a named tuple of a class that only the sender defines."""
    # NumPy calls an argument's own `sum` or `all` if it has one, so a field must not be able to pose as a method.
    if not names or len(names) != len(items) or any(map(callable, items)) or any(n.startswith("_") for n in names):
        return tuple(items)
    return _stand_in_type(tuple(names))(items)


class Member:
    """A member of a `str` or `int` enum that only the sender defines. It is written as its value or by its name."""

    _description_: tuple[Any, ...]


_members: dict[tuple[Any, ...], Any] = {}
"""The enum members that have crossed, so that each returns as itself."""


def describe_member(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Member):
        return value._description_
    plain = str.__str__(value) if isinstance(value, str) else int.__int__(value)
    description = type(value).__name__, value.name, plain, str(value) == str(plain), format(value) == str(plain)
    _members[description] = value
    return description


def member(kind: str, name: str, value: str | int, is_str_plain: bool, is_format_plain: bool) -> Any:
    if type(value) not in (str, int) or type(name) not in (str, type(None)):
        raise ValueError("an enum's member is malformed")
    if (description := (kind, name, value, is_str_plain, is_format_plain)) not in _members:
        attributes = {
            "_description_": description,
            "name": name,
            "value": value,
            "__str__": lambda _: str(value) if is_str_plain else f"{kind}.{name}",
            "__repr__": lambda _: f"<{kind}.{name}: {value!r}>",
            "__format__": lambda _, spec: format(value if is_format_plain else f"{kind}.{name}", spec),
            "__reduce_ex__": lambda *_: (type(value), (value,)),
        }
        _members[description] = type(kind, (type(value), Member), attributes)(value)
    return _members[description]
