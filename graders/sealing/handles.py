"""The candidate's objects, as the grader holds them.

A handle forwards calls, attributes, items and iteration. It never forwards a question whose answer
would be the grader's verdict: comparison, arithmetic, hashing, truth or conversion to a number.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from graders.sealing.remote import Remote

FORWARDED_DUNDERS = ("__name__", "__qualname__", "__doc__", "__dict__")


def ask(handle: Handle, operation: str, *arguments: Any) -> Any:
    return handle._remote_.call(operation, handle, *arguments)


class Handle:
    __slots__ = ("__weakref__", "_number_", "_received_", "_remote_", "_traits_")
    _remote_: Remote
    _number_: int
    _received_: int
    _traits_: str
    """Which of `eq`, `truth` and `len` its class defines. Where it defines none, Python's default applies here."""

    __array_ufunc__ = None

    def __init__(self, remote: Remote, number: int, traits: str) -> None:
        for name, value in (("_remote_", remote), ("_number_", number), ("_traits_", traits), ("_received_", 0)):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        # Libraries probe for protocols by such names. `__array_interface__` would be a raw pointer.
        if name.startswith("__") and name not in FORWARDED_DUNDERS:
            raise AttributeError(name)
        return ask(self, "getattr", name)

    def __setattr__(self, name: str, value: Any) -> None:
        ask(self, "setattr", name, value)

    def __getitem__(self, key: Any) -> Any:
        return ask(self, "getitem", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        ask(self, "setitem", key, value)

    def __len__(self) -> int:
        return int.__index__(ask(self, "len"))

    def __iter__(self) -> Any:
        return ask(self, "iter")

    def __next__(self) -> Any:
        return ask(self, "next")

    def __enter__(self) -> Any:
        return ask(self, "getattr", "__enter__")()

    def __exit__(self, *_: object) -> None:
        ask(self, "getattr", "__exit__")(None, None, None)  # it may not swallow the grader's exception

    def __dir__(self) -> Any:
        return ask(self, "dir")

    def __str__(self) -> str:
        return str.__str__(ask(self, "str"))

    def __repr__(self) -> str:
        return f"<the candidate's object {self._number_}>"

    def __deepcopy__(self, _memo: Any) -> Any:
        return ask(self, "deepcopy")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy

        copied = ask(self, "array")
        return numpy.asarray(copied, dtype) if type(copied) is numpy.ndarray else self._refuse()

    def __eq__(self, other: object) -> bool:
        return self._refuse() if "eq" in self._traits_ and other is not self and other is not None else other is self

    def __hash__(self) -> int:
        return object.__hash__(self)

    def __bool__(self) -> bool:
        return self._refuse() if "truth" in self._traits_ else True

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        error = TypeError(
            "an object of the candidate's cannot be compared, tested or used as a number; "
            "return plain data such as numbers, lists or arrays"
        )
        error.from_candidate = True  # type: ignore[attr-defined]
        raise error

    __lt__ = __le__ = __gt__ = __ge__ = __float__ = __int__ = __complex__ = __array_function__ = _refuse

    def __del__(self) -> None:
        self._remote_.released.append((self._number_, self._received_))


class CallableHandle(Handle):
    __slots__ = ()

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._remote_.call("call", self, tuple(named), *arguments, *named.values())

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Handle) and ask(self, "isinstance", instance) is True

    @property
    def __signature__(self) -> Any:
        from inspect import Parameter, Signature

        return Signature(
            [
                Parameter(name, kind, default=None if optional else Parameter.empty)
                for name, kind, optional in ask(self, "signature")
            ]
        )
