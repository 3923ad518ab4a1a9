"""The candidate's end of a call: it holds the real modules and objects, and does what the grader asks of them."""

from __future__ import annotations

import builtins
import operator
import os
import sys
from _thread import get_ident
from contextlib import closing, suppress
from importlib import import_module, util
from types import ModuleType
from typing import Any

from graders import places
from graders.sealing import codec, errors, files, wire
from graders.sealing.codec import Decoder, Encoder
from graders.sealing.wire import Wire

Where = tuple[str, str, list[str]]
"""A file, the name that it is imported by, and the grader's search path within the checkout."""


def _search(path: str, search: list[str]) -> None:
    sys.path[:0] = [entry for entry in search if entry not in sys.path]
    sys.path += [entry for entry in (os.path.dirname(path), places.CHECKOUT) if entry not in sys.path]


def _exec(where: Where, given: dict[str, Any]) -> ModuleType:
    path, name, search = where
    _search(path, search)
    module = ModuleType(name)
    vars(module).update(given, __file__=path)
    sys.modules.setdefault(name, module)
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    return module


def _signature(function: Any) -> list[tuple[str, int, bool]]:
    from inspect import signature

    return [(p.name, int(p.kind), p.default is not p.empty) for p in signature(function).parameters.values()]


OPERATIONS: dict[str, Any] = {
    **{function.__name__: function for function in (getattr, setattr, len, iter, next, dir, str)},
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "isinstance": lambda kind, value: isinstance(value, kind),
    "call": lambda function, names, *values: function(
        *values[: len(values) - len(names)], **dict(zip(names, values[len(values) - len(names) :]))
    ),
    "names": lambda module: {name: value for name, value in vars(module).items() if not name.startswith("__")},
    "deepcopy": lambda value: import_module("copy").deepcopy(value),
    "array": lambda value: import_module("numpy").asarray(value),
    "signature": _signature,
    "exec": _exec,
}


class Copy:
    """One of the grader's objects: its public data, and methods that run in the grader."""

    __slots__ = ("__dict__", "_number_", "_synced_")
    _number_: int
    _synced_: dict[str, Any]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Objects:
    def __init__(self) -> None:
        self._exported: dict[int, list[Any]] = {}
        self._copy_types: dict[tuple[Any, ...], type[Copy]] = {}
        self._copies: dict[int, Copy] = {}
        self._lines: dict[int, Wire] = {}
        self._imported: set[str] = set()
        self._roots = {places.CHECKOUT}
        self._activity = files.Activity(seen=False)
        self._operations = OPERATIONS | {"import": self._import}

    def serve(self, line: Wire) -> None:
        self._lines[get_ident()] = line
        with closing(line), suppress(EOFError, ConnectionError):
            while True:
                self._answer(line, *line.receive())

    def _import(self, where: Where) -> ModuleType:
        path, name, search = where
        _search(path, search)
        found = None
        with suppress(ImportError, ValueError):
            found = util.find_spec(name)
        if found and found.origin == path and path not in self._imported:
            self._imported.add(path)
            return import_module(name)
        spec = util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = util.module_from_spec(spec)
        if not found or found.origin == path:
            sys.modules[name] = module
        spec.loader.exec_module(module)
        return module

    def _answer(self, line: Wire, request: dict[str, Any], buffers: list[bytearray]) -> None:
        self._roots.update(files.receive(request, buffers))
        decoder = Decoder(self._adopt, buffers)
        watches, reply = [], {}
        try:
            arguments = decoder.each(request["with"], 0)
            watches = list(map(codec.watch, decoder.objects))
            value = self._operations[request["do"]](*arguments)
        except BaseException as error:
            value, reply["raise"] = self._describe(error, request["do"])
        for number, count in request.get("release", ()):
            self._exported[number][1] -= count
            if not self._exported[number][1]:
                del self._exported[number]
        written = files.written(self._roots) if self._activity.take() or "roots" in request else {}
        encoder = Encoder(self._export, decoder.objects)
        try:
            changed = [(number, decoder.objects[number]) for number, has_changed in enumerate(watches) if has_changed()]
            message = {
                "value": encoder.encode(value),
                "changed": [
                    (number, encoder.encode_afresh(dict(vars(it)) if isinstance(it, Copy) else it))
                    for number, it in changed
                ],
                "files": list(written),
            }
            line.send(message | reply, [*encoder.buffers, *written.values()])
        except (ValueError, TypeError, wire.WireError) as error:
            line.send(
                {"value": None, "raise": ["ValueError", f"the result cannot be sent to the grader: {error}", None]}
            )

    def _describe(self, error: BaseException, operation: str) -> tuple[Any, list[Any]]:
        if operation in ("call", "import", "exec"):
            import traceback

            traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        kind = type(error)
        text = str(error.args[0]) if kind is KeyError and error.args else str(error)
        own = None if kind.__module__ == "builtins" else kind
        return own, [errors.builtin_base(kind), text, getattr(error, "_raised_by_grader", None)]

    def _export(self, value: Any, encoder: Encoder, depth: int) -> Any:
        if isinstance(value, Copy):
            return ["lent", value._number_]
        self._exported.setdefault(id(value), [value, 0])[1] += 1
        if isinstance(value, type) and issubclass(value, BaseException):
            parent = None if value.__bases__[0].__module__ == "builtins" else value.__bases__[0]
            return ["error type", id(value), value.__name__, errors.builtin_base(value), encoder.encode(parent, depth)]
        kind: Any = type(value)
        traits = ["call"] * callable(value) + ["truth"] * (hasattr(kind, "__bool__") or hasattr(kind, "__len__"))
        traits += ["eq"] * (kind.__eq__ is not object.__eq__)
        return ["handle", id(value), " ".join(traits)]

    def _adopt(self, node: list[Any], decoder: Decoder, depth: int) -> Any:
        tag, key, *details = node
        if tag == "handle":
            return self._exported[key][0]
        if tag in ("module", "type"):
            return import_module(key) if tag == "module" else getattr(builtins, key)
        name, methods, properties, fields, values = details
        shape = (name, *methods, *properties)
        if shape not in self._copy_types:
            members: dict[str, Any] = {each: self._method(each) for each in methods}
            members |= {each: property(self._reader(each)) for each in properties}
            if "__next__" in methods:
                members.setdefault("__iter__", lambda it: it)
            self._copy_types[shape] = type(name, (Copy,), members)
        copy = self._copies.setdefault(key, self._copy_types[shape]())
        copy._number_ = key
        decoder.objects.append(copy)
        vars(copy).update(zip(fields, decoder.each(values, depth)))
        copy._synced_ = dict(vars(copy))
        return copy

    def _method(self, name: str) -> Any:
        return lambda copy, /, *arguments, **named: self._use(copy, name, arguments, named)

    def _reader(self, name: str) -> Any:
        return lambda copy: self._use(copy, name, None, None)

    def _use(self, copy: Copy, name: str, arguments: Any, named: Any) -> Any:
        if not (line := self._lines.get(get_ident())):
            raise RuntimeError("the grader's objects can be used only from the thread that it called")
        encoder = Encoder(self._export)
        assigned = {key: vars(copy).get(key) for key, old in copy._synced_.items() if vars(copy).get(key) is not old}
        line.send({"use": encoder.encode((copy._number_, name, arguments, named, assigned))}, encoder.buffers)
        while "do" in (message := line.receive())[0]:
            self._answer(line, *message)
        reply, buffers = message
        if "raise" in reply:
            error = getattr(builtins, reply["raise"][0])(reply["raise"][1])
            error._raised_by_grader = reply["raise"][2]
            raise error
        return Decoder(self._adopt, buffers).decode(reply["value"])[0]
