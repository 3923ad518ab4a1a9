"""The candidate's objects, as the grader holds them.

A handle forwards calls, attributes, items and iteration. It never forwards a question whose answer would be the
grader's verdict: comparison, arithmetic with the grader's values, hashing, truth or conversion to a number. Where the
real object has no answer of its own, Python's default applies here too. Where it has one, the attempt gets no score.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from types import FunctionType, GeneratorType
from typing import Any, NoReturn, Protocol

from graders.sealing import callers, notes, records


def _dunders(names: str) -> frozenset[str]:
    return frozenset(f"__{name}__" for name in names.split())


OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or".split()  # noqa: SIM905
ARITHMETIC = _dunders(" ".join(f"{name} r{name}" for name in OPERATORS) + " neg pos abs invert")
REFUSED = ARITHMETIC | _dunders(
    "lt le gt ge hash bool int float complex index round trunc floor ceil bytes fspath await"
)
FORWARDED = _dunders("getitem setitem delitem len iter reversed enter format")
READABLE = _dunders("name qualname doc dict module version annotations defaults kwdefaults code")
# These arrive as copies, and a grader that has checked for one relies on that.
PLAIN = (str, bytes, int, float, tuple, list, dict, set, frozenset)
BUILT_IN = {f"builtins:{kind.__name__}": kind for kind in (FunctionType, type, GeneratorType)}


class Owner(Protocol):
    """The connection to the process that holds the real object."""

    released: list[tuple[int, int]]

    def call(self, operation: str, *arguments: Any) -> Any: ...

    def reduce(self, handle: Handle) -> tuple[Any, ...]: ...


def ask(handle: Handle, operation: str, *arguments: Any) -> Any:
    return handle._owner_.call(operation, handle, *arguments)


def _refuse(handle: Handle | type[Handle], use: str) -> NoReturn:
    name = handle._classes_[0].rpartition(":")[2]
    notes.refuse(
        f"the grader uses {use} on the candidate's {name!a} object, which cannot be answered across "
        "sandboxes. Return plain data, or a record that both sides define alike. To take the candidate's word "
        "for it, write for example self.candidate.apply(operator.eq, a, b)",
        is_candidates=True,
    )


def _authors_class(module: str, name: str) -> type | None:
    kind = callers.loaded_class(module, name)
    return kind if kind and callers.is_authors(kind) and not issubclass(kind, PLAIN) else None


class Handle:
    __slots__ = ("__weakref__", "_number_", "_owner_", "_received_")
    _owner_: Owner
    _number_: int
    _received_: int
    _classes_: tuple[str, ...]
    """The real object's class and its bases, each as `module:name`."""
    _traits_: str
    """The special methods that it defines."""

    def __init__(self, owner: Owner, number: int) -> None:
        for name, value in (("_owner_", owner), ("_number_", number), ("_received_", 0)):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "__bases__" and "builtins:type" in self._classes_:
            _refuse(self, "issubclass")
        if name == "__code__" and sys._getframe(1).f_code.co_name == "getfile":
            _refuse(self, "inspect.getsource")
        # Libraries probe for protocols by such names. `__array_interface__` would be a raw pointer.
        if name.startswith("__") and name not in READABLE:
            raise AttributeError(name)
        return ask(self, "getattr", name)

    def __setattr__(self, name: str, value: Any) -> None:
        ask(self, "setattr", name, value)

    def __delattr__(self, name: str) -> None:
        ask(self, "special", "__delattr__", name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Return the shared class, if both sides import one. `isinstance` reads this before it says no."""
        if sys._getframe(1).f_globals.get("__package__") == __package__:
            return type(self)
        found = (BUILT_IN.get(each) or _authors_class(*each.partition(":")[::2]) for each in self._classes_)
        shared = list(filter(None, found))
        if not all(issubclass(shared[0], kind) for kind in shared):
            _refuse(self, "isinstance")
        return shared[0] if shared else type(self)

    def __eq__(self, other: object) -> bool:
        if other is self or other is None:
            return other is self
        is_namesake = type(other).__name__ == type(self).__name__ and not isinstance(other, Handle)
        if "__eq__" in self._traits_ or is_namesake:
            _refuse(self, "a comparison")
        return False

    __hash__ = object.__hash__

    def __dir__(self) -> Any:
        return ask(self, "dir")

    def __str__(self) -> str:
        return str.__str__(ask(self, "special", "__str__"))

    def __repr__(self) -> str:
        return str.__str__(ask(self, "special", "__repr__"))

    def __copy__(self) -> Any:
        return ask(self, "copy")

    def __deepcopy__(self, _memo: Any) -> Any:
        return ask(self, "deepcopy")

    def __reduce__(self) -> tuple[Any, ...]:
        return self._owner_.reduce(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy

        copied = ask(self, "array")
        return numpy.asarray(copied, dtype) if type(copied) is numpy.ndarray else _refuse(self, "numpy.asarray")

    def __array_function__(self, *_: Any, **__: Any) -> NoReturn:
        _refuse(self, "a NumPy function")

    __array_ufunc__ = __array_function__

    def __del__(self) -> None:
        if self._received_:
            self._owner_.released.append((self._number_, self._received_))


class CallableHandle(Handle):
    __slots__ = ()

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return ask(self, "call", tuple(named), *arguments, *named.values())

    def __instancecheck__(self, instance: object) -> bool:
        if isinstance(instance, Handle) or records.shape(type(instance)):
            return ask(self, "isinstance", None, instance) is True
        return False

    def __subclasscheck__(self, kind: object) -> bool:
        return isinstance(kind, Handle) and ask(self, "issubclass", None, kind) is True

    @property
    def __signature__(self) -> Any:
        from inspect import Parameter, Signature

        return Signature(
            [
                Parameter(name, kind, default=None if optional else Parameter.empty)
                for name, kind, optional in ask(self, "signature")
            ]
        )


def _contains(handle: Any, item: Any) -> bool:
    """Answer `in` for a handle. The candidate's answer counts only if iterating agrees."""
    is_found = "__iter__" in handle._traits_ and any(each is item or each == item for each in handle)
    if "__iter__" not in handle._traits_ or ask(handle, "special", "__contains__", item) is not is_found:
        _refuse(handle, "`in`")
    return bool(is_found)


def _combine(name: str, handle: Handle, other: Any) -> Any:
    """With a value of the grader's, as in `answer - expected`, the result would be the verdict."""
    if not isinstance(other, Handle):
        _refuse(handle, name)
    return ask(handle, "operator", "divmod" if name == "__divmod__" else name, handle, other)


def _exit(handle: Handle, *_: object) -> None:
    ask(handle, "special", "__exit__", None, None, None)  # it may not swallow the grader's exception


class _DataclassFields:
    def __get__(self, _handle: object, kind: Any) -> NoReturn:
        _refuse(kind, "a function of `dataclasses`")


PARTLY_FORWARDED: dict[str, Any] = {
    "__next__": lambda handle: ask(handle, "next"),
    "__contains__": _contains,
    "__exit__": _exit,
    "__dataclass_fields__": _DataclassFields(),
}


def _member(name: str) -> Any:
    if name in FORWARDED:
        return lambda handle, *arguments: ask(handle, "special", name, *arguments)
    if name[2:-2] in OPERATORS:
        return lambda handle, other, *_: _combine(name, handle, other)
    if name in REFUSED:
        return lambda handle, *_: _refuse(handle, name)
    return PARTLY_FORWARDED.get(name)


@lru_cache(maxsize=4096)
def handle_type(classes: tuple[str, ...], traits: str) -> type[Handle]:
    """Return a handle class with only the real class's special methods, so that `hasattr` and ABCs are right."""
    members = {name: member for name in traits.split() if (member := _member(name))}
    base = CallableHandle if "__call__" in traits.split() else Handle
    return type(
        classes[0].rpartition(":")[2], (base,), {**members, "_classes_": classes, "_traits_": traits, "__slots__": ()}
    )
