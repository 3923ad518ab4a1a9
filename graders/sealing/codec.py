"""Values as tagged JSON. Decoding builds only the plain types named here: it runs no code that the sender chose.

A subclass arrives as its base type, without its overrides. Containers keep their identity within a
call, so sharing and cycles survive, and a change to an argument can be carried back.
"""

from __future__ import annotations

import collections
import operator
import os
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import chain
from typing import Any

from graders.sealing import libraries

MAX_DEPTH = 100
SIMPLE = frozenset({type(None), bool, float, str})
SIMPLE_OR_INT = SIMPLE | {int}
FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
MUTABLE: dict[str, Callable[[], Any]] = {
    "list": list,
    "set": set,
    "deque": collections.deque,
    "dict": dict,
    "Counter": collections.Counter,
    "OrderedDict": collections.OrderedDict,
    **{f"defaultdict {name}": lambda kind=kind: collections.defaultdict(kind) for name, kind in FACTORIES.items()},
}
# Module and class: how to take a value apart, and how to put it together given the class.
VALUES: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "builtins.complex": (lambda v: (v.real, v.imag), lambda kind, parts: kind(*map(float, parts))),
    "builtins.range": (lambda v: (v.start, v.stop, v.step), lambda kind, parts: kind(*parts)),
    "builtins.slice": (lambda v: (v.start, v.stop, v.step), lambda kind, parts: kind(*parts)),
    "fractions.Fraction": (lambda v: v.as_integer_ratio(), lambda kind, parts: kind(*map(operator.index, parts))),
    "decimal.Decimal": (str, lambda kind, text: kind(text)),
    "datetime.timedelta": (lambda v: (v.days, v.seconds, v.microseconds), lambda kind, parts: kind(*parts)),
    **{
        f"datetime.{name}": (lambda v: v.isoformat(), lambda kind, text: kind.fromisoformat(text))
        for name in ("datetime", "date", "time")
    },
    "pathlib.PosixPath": (os.fspath, lambda kind, text: kind(text)),
}
_UNFINISHED = object()


class Encoder:
    """`export` turns whatever is not data into a node. `shared` are objects that the other side already has."""

    def __init__(self, export: Callable[[Any, Encoder, int], Any], shared: Sequence[Any] = ()) -> None:
        self._export = export
        self.buffers: list[Any] = []
        self.objects = list(shared)
        self._numbers = {id(value): number for number, value in enumerate(shared)}

    def encode(self, value: Any, depth: int = 0) -> Any:
        if type(value) in SIMPLE:
            return value
        if id(value) in self._numbers:
            return ["ref", self._numbers[id(value)]]
        return self.encode_afresh(value, depth + 1)

    def encode_afresh(self, value: Any, depth: int = 1) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"a value nests deeper than {MAX_DEPTH} levels")
        kind = type(value)
        if kind is int:
            return value if value.bit_length() < 64 else ["int", hex(value)]
        if isinstance(value, tuple):
            return ["tuple", self.each(value, depth), list(getattr(value, "_fields", ()))]
        if isinstance(value, dict):
            self.remember(value)
            return [_mapping_tag(value), self.each(value, depth), self.each(value.values(), depth)]
        for base in (list, set, collections.deque):
            if isinstance(value, base):
                self.remember(value)
                return [base.__name__, self.each(value, depth)]
        if library := libraries.kind_of(value):
            self.remember(value)
            return ["library", library.name, self._apart(library.take_apart(value), depth)]
        if isinstance(value, bytearray):
            self.remember(value)
            return ["bytearray", self._buffer(value)]
        if isinstance(value, (bytes, memoryview)):
            return ["view" if kind is memoryview else "bytes", self._buffer(value)]
        if isinstance(value, (frozenset, type({}.keys()), type({}.values()), type({}.items()))):
            return (
                ["frozenset", self.each(value, depth)]
                if isinstance(value, frozenset)
                else self.encode(list(value), depth)
            )
        for base, plain in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):  # type: ignore[assignment]
            if isinstance(value, base):
                return self.encode(plain(value), depth)  # type: ignore[arg-type]
        for ancestor in kind.__mro__:
            if (name := f"{ancestor.__module__.partition('.')[0]}.{ancestor.__name__}") in VALUES:
                return ["value", name, self.encode(VALUES[name][0](value), depth)]
        return self._export(value, self, depth)

    def each(self, values: Any, depth: int) -> list[Any]:
        items = list(values)
        kinds = set(map(type, items))
        if kinds <= SIMPLE or (kinds == {int} and max(map(abs, items)).bit_length() < 64):
            return items
        return [self.encode(item, depth) for item in items]

    def remember(self, value: Any) -> None:
        self._numbers.setdefault(id(value), len(self.objects))
        self.objects.append(value)

    def _buffer(self, data: Any) -> int:
        self.buffers.append(data.cast("B") if isinstance(data, memoryview) else data)
        return len(self.buffers) - 1

    def _apart(self, parts: Any, depth: int) -> Any:
        """The parts of a library's value have no identity of their own."""
        inner = Encoder(self._export)
        inner.buffers = self.buffers
        return inner.encode(parts, depth)


def _mapping_tag(value: dict[Any, Any]) -> str:
    if isinstance(value, collections.defaultdict) and value.default_factory in FACTORIES.values():
        return f"defaultdict {value.default_factory.__name__}"  # type: ignore[union-attr]
    return next(
        (kind.__name__ for kind in (collections.Counter, collections.OrderedDict) if isinstance(value, kind)), "dict"
    )


class Decoder:
    """Malformed input raises an ordinary exception, of whatever type."""

    def __init__(
        self, adopt: Callable[[list[Any], Decoder, int], Any], buffers: list[bytearray], shared: Sequence[Any] = ()
    ) -> None:
        self._adopt, self._buffers = adopt, buffers
        self.objects = list(shared)

    def decode(self, node: Any, depth: int = 0) -> Any:
        if type(node) in SIMPLE_OR_INT:
            return node
        if depth > MAX_DEPTH or type(node) is not list:
            raise ValueError(f"a value is malformed, or nests deeper than {MAX_DEPTH} levels")
        tag, depth = node[0], depth + 1
        if tag in MUTABLE:
            self.objects.append(container := MUTABLE[tag]())
            items = self.each(node[1], depth)
            _fill(container, dict(zip(items, self.each(node[2], depth))) if isinstance(container, dict) else items)
            return container
        if tag == "tuple":
            return _tuple(self.each(node[1], depth), node[2])
        if tag == "ref" and self.objects[node[1]] is not _UNFINISHED:
            return self.objects[node[1]]
        if tag == "library":
            number = len(self.objects)
            self.objects.append(_UNFINISHED)
            parts = Decoder(self._adopt, self._buffers).decode(node[2], depth)
            self.objects[number] = libraries.KINDS[node[1]].put_together(*parts)
            return self.objects[number]
        if tag in ("bytes", "bytearray", "view"):
            data, self._buffers[node[1]] = self._buffers[node[1]], bytearray()  # each is used once
            if tag == "bytearray":
                self.objects.append(data)
            return bytes(data) if tag == "bytes" else data
        if tag == "int":
            return int(node[1], 16)
        if tag == "frozenset":
            return frozenset(self.each(node[1], depth))
        if tag == "value":
            build = VALUES[node[1]][1]
            module, _, name = node[1].partition(".")
            return build(getattr(import_module(module), name), self.decode(node[2], depth))
        return self._adopt(node, self, depth)

    def each(self, nodes: Any, depth: int) -> list[Any]:
        if type(nodes) is not list:
            raise ValueError("a container is malformed")
        return nodes if set(map(type, nodes)) <= SIMPLE_OR_INT else [self.decode(node, depth) for node in nodes]


_record_types: dict[tuple[str, ...], type] = {}


def _tuple(items: list[Any], names: list[str]) -> Any:
    # NumPy calls an argument's own `sum` or `all` if it has one, so a field must not be able to pose as a method.
    fields = tuple(names)
    if not fields or len(fields) != len(items) or any(map(callable, items)) or any(n.startswith("_") for n in fields):
        return tuple(items)
    if fields not in _record_types:  # `namedtuple` would evaluate the names
        members: dict[str, Any] = {name: property(operator.itemgetter(at)) for at, name in enumerate(fields)}
        members |= {"_fields": fields, "_asdict": lambda self: dict(zip(fields, self)), "__slots__": ()}
        _record_types[fields] = type("Record", (tuple,), members)
    return _record_types[fields](items)


def _fill(container: Any, content: Any) -> None:
    container.clear()
    (container.update if isinstance(container, (dict, set)) else container.extend)(content)


def _contents(value: Any) -> list[Any]:
    state = value if isinstance(value, (dict, list, set, collections.deque)) else vars(value)
    return list(chain(state, state.values()) if isinstance(state, dict) else state)


def watch(value: Any) -> Callable[[], bool]:
    """A function that tells whether `value` itself has changed since now. What it holds is watched separately."""
    if library := libraries.kind_of(value):
        return library.watch(value)
    if isinstance(value, bytearray):
        copy = bytes(value)
        return lambda: value != copy
    before = _contents(value)
    return lambda: len(now := _contents(value)) != len(before) or not all(map(operator.is_, before, now))


def assign(target: Any, content: Any) -> None:
    """Make `target` hold what `content` does, in place."""
    library = libraries.kind_of(target)
    if library and library is libraries.kind_of(content):
        library.assign(target, content)
    elif any(
        isinstance(target, base) and isinstance(content, base)
        for base in (dict, list, set, bytearray, collections.deque)
    ):
        _fill(target, content.copy())
    else:
        raise ValueError("a changed argument came back as another type")
