"""Values as tagged JSON. Decoding builds only the plain types named here: it runs no code that the sender chose.

A subclass arrives as its base type, without its overrides. Containers keep their identity within a
call, so sharing and cycles survive, and a change to an output can be carried back.
"""

from __future__ import annotations

import collections
import marshal
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from importlib import import_module
from typing import Any, Protocol, cast

from graders.sealing import libraries, records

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
COLLECTIONS: dict[str, tuple[type[Any], Callable[[list[Any]], Any]]] = {
    "frozenset": (frozenset, frozenset),
    "keys": (type({}.keys()), lambda items: dict.fromkeys(items).keys()),
    "values": (type({}.values()), lambda items: dict(enumerate(items)).values()),
    "items": (type({}.items()), lambda items: dict(items).items()),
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


class Side(Protocol):
    """One end of the link. It deals with whatever is not plain data."""

    def export(self, value: Any, encoder: Encoder, depth: int) -> Any: ...

    def adopt(self, node: list[Any], decoder: Decoder, depth: int) -> Any: ...

    def crosses_as_value(self, kind: type) -> bool:
        """Return whether instances of this record go as values. The other side has to define it too."""

    def find_record(self, module: str, name: str, shape: str) -> type | None: ...


class Encoder:
    """Turns values into tagged JSON. `shared` are objects that the other side already has."""

    def __init__(self, side: Side, shared: Sequence[Any] = ()) -> None:
        self.side = side
        self._as_value: dict[type, bool] = {}
        self.in_attribute = False
        """Whether the encoder is inside the attributes of a lent object."""
        self.repeated: set[int] = set()
        """The ids of objects that it met again, outside such attributes."""
        self.owners: dict[int, Any] = {}
        """The value within which each object was met, by the object's id: see `own`."""
        self.texts: list[str] = []
        """The strings that it has encoded, outside such attributes."""
        self.buffers: list[Any] = []
        self.objects = list(shared)
        self._numbers = {id(value): number for number, value in enumerate(shared)}

    def encode(self, value: Any, depth: int = 0) -> Any:
        if type(value) in SIMPLE:
            if type(value) is str and not self.in_attribute:
                self.texts.append(value)
            return value
        if id(value) in self._numbers:
            if not self.in_attribute:
                self.repeated.add(id(value))
            return ["ref", self._numbers[id(value)]]
        return self.encode_afresh(value, depth + 1)

    def encode_afresh(self, value: Any, depth: int = 1) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"a value nests deeper than {MAX_DEPTH} levels")
        kind = type(value)
        if kind is int:
            return value if value.bit_length() < 64 else ["int", hex(value)]
        if self._is_record(value):
            if not isinstance(value, (Enum, tuple)):
                self.remember(value)
            parts = self.each(records.take_apart(value), depth)
            return ["record", kind.__module__, kind.__name__, records.shape(kind), parts]
        if isinstance(value, (str, int)) and isinstance(value, (Enum, records.Member)):
            return ["member", self.each(records.describe_member(value), depth)]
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
        for tag, (base, _) in COLLECTIONS.items():
            if isinstance(value, base):
                return [tag, self.each(value, depth)]
        for base, plain in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):  # type: ignore[assignment]
            if isinstance(value, base):
                return self.encode(plain(value), depth)  # type: ignore[arg-type]
        for ancestor in kind.__mro__:
            if (name := f"{ancestor.__module__.partition('.')[0]}.{ancestor.__name__}") in VALUES:
                return ["value", name, self.encode(VALUES[name][0](value), depth)]
        return self.side.export(value, self, depth)

    def _is_record(self, value: Any) -> bool:
        if (kind := type(value)) not in self._as_value:
            self._as_value[kind] = records.shape(kind) is not None and self.side.crosses_as_value(kind)
        return self._as_value[kind] and records.is_whole(value)

    def changes(self, numbers: Iterable[int]) -> list[tuple[int, Any]]:
        """Return what these shared objects hold now."""
        return [(number, self.encode_afresh(self.objects[number])) for number in numbers]

    def each(self, values: Any, depth: int) -> list[Any]:
        items = list(values)
        kinds = set(map(type, items))
        if kinds <= SIMPLE or (kinds == {int} and max(map(abs, items)).bit_length() < 64):
            if str in kinds and not self.in_attribute:
                self.texts += [item for item in items if type(item) is str]
            return items
        return [self.encode(item, depth) for item in items]

    def remember(self, value: Any) -> None:
        self._numbers.setdefault(id(value), len(self.objects))
        self.objects.append(value)

    def has(self, value: Any) -> bool:
        return id(value) in self._numbers

    def own(self, owner: Any, start: int) -> None:
        """Record that the objects from number `start` on lie within `owner`, unless they have a nearer one."""
        for each in self.objects[start:]:
            self.owners.setdefault(id(each), owner)

    def _buffer(self, data: Any) -> int:
        self.buffers.append(data.cast("B") if isinstance(data, memoryview) else data)
        return len(self.buffers) - 1

    def _apart(self, parts: Any, depth: int) -> Any:
        """Encode the parts of a library's value, which have no identity of their own."""
        inner = Encoder(self.side)
        inner.buffers = self.buffers
        inner.in_attribute = self.in_attribute
        return inner.encode(parts, depth)


def _mapping_tag(value: dict[Any, Any]) -> str:
    if isinstance(value, collections.defaultdict) and value.default_factory in FACTORIES.values():
        return f"defaultdict {value.default_factory.__name__}"  # type: ignore[union-attr]
    return next(
        (kind.__name__ for kind in (collections.Counter, collections.OrderedDict) if isinstance(value, kind)), "dict"
    )


class Decoder:
    """Builds values from tagged JSON. Malformed input raises an ordinary exception, of whatever type."""

    def __init__(self, side: Side, buffers: list[bytearray], shared: Sequence[Any] = ()) -> None:
        self._side = side
        self._buffers = buffers
        self.objects = list(shared)
        self.kept: dict[int, Any] = {}
        """By number, copies from earlier messages that are to be updated in place."""
        self.texts: list[Any] = []
        """The strings and bytes that it has decoded, however they were wrapped."""

    def decode(self, node: Any, depth: int = 0) -> Any:
        if type(node) in SIMPLE_OR_INT:
            if type(node) is str:
                self.texts.append(node)
            return node
        if depth > MAX_DEPTH or type(node) is not list:
            raise ValueError(f"a value is malformed, or nests deeper than {MAX_DEPTH} levels")
        tag = node[0]
        depth += 1
        if tag in MUTABLE:
            container = self._add(MUTABLE[tag]())
            items = self.each(node[1], depth)
            _fill(container, dict(zip(items, self.each(node[2], depth))) if isinstance(container, dict) else items)
            return container
        if tag == "tuple":
            return records.with_names(self.each(node[1], depth), self.each(node[2], depth))
        if tag == "record":
            return self._record(self._side.find_record(*node[1:4]), node[4], depth)
        if tag == "member":
            return records.member(*self.each(node[1], depth))
        if tag == "ref" and self.objects[node[1]] is not _UNFINISHED:
            return self.objects[node[1]]
        if tag == "library":
            number = len(self.objects)
            self.objects.append(_UNFINISHED)
            inner = Decoder(self._side, self._buffers)
            value = libraries.KINDS[node[1]].put_together(*inner.decode(node[2], depth))
            self.texts += [*(each for each in inner.texts if type(each) is str), *libraries.texts(value)]
            if number in self.kept:
                with suppress(Exception):  # some are immutable
                    assign(self.kept[number], value)
                    value = self.kept[number]
            self.objects[number] = value
            return value
        if tag in ("bytes", "bytearray", "view"):
            data = self._buffers[node[1]]
            self._buffers[node[1]] = bytearray()  # each is used once
            self.texts.append(data)
            if tag == "bytearray" and (kept := self._add(data)) is not data:
                kept[:] = data
                return kept
            return bytes(data) if tag == "bytes" else data
        if tag == "int":
            return int(node[1], 16)
        if tag in COLLECTIONS:
            return COLLECTIONS[tag][1](self.each(node[1], depth))
        if tag == "value":
            build = VALUES[node[1]][1]
            module, _, name = node[1].partition(".")
            return build(getattr(import_module(module), name), self.decode(node[2], depth))
        return self._side.adopt(node, self, depth)

    def each(self, nodes: Any, depth: int) -> list[Any]:
        if type(nodes) is not list:
            raise ValueError("a container is malformed")
        if (kinds := set(map(type, nodes))) <= SIMPLE_OR_INT:
            if str in kinds:
                self.texts += [node for node in nodes if type(node) is str]
            return nodes
        return [self.decode(node, depth) for node in nodes]

    def _add(self, fresh: Any) -> Any:
        self.objects.append(value := self.kept.get(len(self.objects), fresh))
        return value

    def _record(self, kind: type | None, parts: Any, depth: int) -> Any:
        if kind is None:
            raise ValueError("a record is of an unknown class")
        if issubclass(kind, (Enum, tuple)):
            return records.put_together(kind, self.each(parts, depth))
        value = self._add(object.__new__(kind))
        records.fill(value, self.each(parts, depth))
        return value

    def apply(self, changes: Any) -> None:
        """Change shared objects in place, as `Encoder.changes` describes."""
        for number, node in changes:
            assign(self.objects[number], self.decode(node))


def _fill(container: Any, content: Any) -> None:
    """Replace its content. A loop over the container goes on undisturbed if its keys or members stay as they are."""
    if isinstance(container, list):
        container[:] = content
    elif container and isinstance(container, dict) and list(container) == list(content):
        dict.update(container, content)
    elif not container or not isinstance(container, (set, collections.deque)) or not _is_same(container, content):
        container.clear()
        (container.update if isinstance(container, (dict, set)) else container.extend)(content)


def _is_same(container: Any, content: Any) -> bool:
    if isinstance(container, set):
        return container == set(content)
    return len(container) == len(content) and _encoded(list(container)) == _encoded(list(content))


class _ByIdentity:
    """A side for comparing values in one process, to which nothing is sent."""

    def export(self, value: Any, encoder: Encoder, depth: int) -> Any:
        return id(value)

    def crosses_as_value(self, kind: type) -> bool:
        return False


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return list(value) if isinstance(value, (list, set, collections.deque)) else records.take_apart(value)


def _encoded(value: Any) -> list[Any]:
    encoder = Encoder(cast(Side, _ByIdentity()))
    return [marshal.dumps(encoder.encode(value), 2), *encoder.buffers]


def watch(value: Any) -> Callable[[], bool]:
    """Return a function that tells whether `value` itself has changed since now.

    What it holds is watched separately.
    """
    if type(value) not in (list, dict):  # these two are most of what is watched
        if has_changed := libraries.watch_array(value):
            return has_changed
        if isinstance(value, bytearray) or libraries.kind_of(value):
            encoded = list(map(bytearray, _encoded(value)))
            return lambda: encoded != _encoded(value)
    before = _contents(value)

    def differs() -> bool:
        now = _contents(value)
        return len(now) != len(before) or not all(map(operator.is_, before, now))

    return differs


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
    elif type(target) is type(content) and records.shape(type(target)):
        records.fill(target, records.take_apart(content))
    else:
        raise ValueError("a changed argument came back as another type")
