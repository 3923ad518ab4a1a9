"""The candidate's end of a call: it holds the real modules and objects, and does what the grader asks of them."""

from __future__ import annotations

import builtins
import gc
import operator
import os
import sys
from _thread import get_ident
from contextlib import closing, suppress
from enum import Enum
from functools import cache
from importlib import import_module, util
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

from graders import places
from graders.sealing import codec, copies, errors, files, records, streams, wire
from graders.sealing.codec import Decoder, Encoder
from graders.sealing.wire import Wire

Where = tuple[str, str, list[str]]
"""A file, the name that it is imported by, and the grader's search path within the checkout."""


def _search(path: str, search: list[str]) -> None:
    sys.path[:0] = [entry for entry in search if entry not in sys.path]
    sys.path += [entry for entry in (os.path.dirname(path), places.CHECKOUT) if entry not in sys.path]


def _exec(where: Where, _detail: None, *namespace: dict[str, Any]) -> ModuleType:
    given = namespace[0] if namespace else {}
    path, name, search = where
    _search(path, search)
    module = ModuleType(name)
    vars(module).update(given, __file__=path)
    sys.modules.setdefault(name, module)
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    given.update({key: vars(module).get(key) for key, old in given.items() if old is not None})
    return module


def _store(value: Any, name: str, content: Any) -> None:
    try:
        codec.assign(getattr(value, name), content)
    except ValueError:  # such as a tuple of lists
        setattr(value, name, content)


def _signature(function: Any) -> list[tuple[str, int, bool]]:
    from inspect import signature

    return [(p.name, int(p.kind), p.default is not p.empty) for p in signature(function).parameters.values()]


@cache
def _describe_class(kind: type) -> tuple[str, str]:
    """Return a class and its bases as `module:name`, and the special methods in which it differs from `object`."""
    members = {name: member for base in kind.__mro__[-2::-1] for name, member in vars(base).items()}
    traits = {name for name, member in members.items() if name.startswith("__") and member is not None}
    if issubclass(kind, (MethodType, BuiltinFunctionType)) or "__eq__" not in traits:
        traits -= {"__eq__", "__hash__"}  # their identity serves
    if issubclass(kind, type):
        traits -= {"__bool__", "__or__", "__ror__"}
    classes = (f"{base.__module__}:{base.__name__}".replace(" ", "") for base in kind.__mro__[:-1] or kind.__mro__)
    return " ".join(classes), " ".join(sorted(traits))


OPERATIONS: dict[str, Any] = {
    **{function.__name__: function for function in (getattr, setattr, next, dir)},
    "special": lambda value, name, *arguments: getattr(type(value), name)(value, *arguments),
    "operator": lambda _, name, *operands: (getattr(operator, name, None) or getattr(builtins, name))(*operands),
    "nothing": lambda: None,
    "store": _store,
    "isinstance": lambda kind, _, value: isinstance(value, kind),
    "issubclass": lambda kind, _, value: issubclass(value, kind),
    "copy": lambda value: import_module("copy").copy(value),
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

    __slots__ = ("__dict__", "__weakref__", "_number_")
    _number_: int

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _detached(copy: Copy, memo: Any = None) -> Any:
    """Copy a lent object that is only data. The copy is the candidate's own."""
    own = type(type(copy).__name__, (), {"__repr__": Copy.__repr__})()
    vars(own).update(vars(copy) if memo is None else import_module("copy").deepcopy(vars(copy), memo))
    return own


class Objects:
    def __init__(self) -> None:
        self._exported: dict[int, list[Any]] = {}
        self._copy_types: dict[tuple[Any, ...], type[Copy]] = {}
        self._copies: WeakValueDictionary[int, Copy] = WeakValueDictionary()
        self._shared_records: set[type] = set()
        self._lines: dict[int, Wire] = {}
        self._imported: set[str] = set()
        self._kept = copies.Copies(lambda value: bool if isinstance(value, Copy) else codec.watch(value))
        self._streams = streams.Streams(self._complain)
        self._files = files.Given()
        self._activity = files.Activity(seen=False)
        self._operations = OPERATIONS | {
            "import": self._import,
            "defines": lambda record: self.find_record(*record) is not None,
        }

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
        assert spec
        assert spec.loader
        module = util.module_from_spec(spec)
        if not found or found.origin == path:
            sys.modules[name] = module
        spec.loader.exec_module(module)
        return module

    def _complain(self, cause: str) -> None:
        """The call in progress is not going as it would in one process."""
        self._kept.trouble = cause

    def _answer(self, line: Wire, request: dict[str, Any], buffers: list[bytearray]) -> None:
        self._files.receive(request, buffers)
        try:
            reply, parts = self._perform(line, request, buffers)
            reply["dropped"] = self._kept.release(request.get("keys", ()))
            trouble, self._kept.trouble = self._kept.trouble, None
            reply |= {"cannot": trouble} if trouble else {"altered": self._kept.is_altered}
            self._kept.is_altered = False
            self._send(line, reply, parts)
        except (ValueError, TypeError, wire.WireError) as error:
            line.send({"cannot": str(error)})

    def _perform(self, line: Wire, request: dict[str, Any], buffers: list[bytearray]) -> tuple[dict[str, Any], Any]:
        decoder = Decoder(self, buffers)
        decoder.kept = self._kept.reusable(request)
        try:
            arguments = decoder.each(request["with"], 0)
            decoder.each(request.get("again", []), 0)
        except Exception as error:
            raise ValueError(f"an argument did not arrive: {error!r}") from None
        self._kept.receive(request, decoder.objects)
        for number, count in request.get("release", ()):
            self._exported[number][1] -= count
            if not self._exported[number][1]:
                del self._exported[number]
        self._follow(line, request)
        reply: dict[str, Any] = {}
        keys = self._kept.in_use[id(request)] = request.get("keys", [])
        try:
            value = self._operations[request["do"]](*arguments)
        except BaseException as error:
            value, reply["raise"] = errors.state(error), self._describe(error, request["do"])
        del self._kept.in_use[id(request)]
        has_written = self._activity.take() or "outputs" in request or self._files.seem_changed()
        written, contents = self._files.written() if has_written else ({}, [])

        changed = self._kept.changed_outputs(keys)
        shared = decoder.objects
        # If the grader's arguments stay as they were, what is returned of them has to go as a copy.
        if not self._kept.all_match(keys, shared):
            outputs = set(request.get("may change", ()))
            shared = [each if key in outputs else object() for key, each in zip(keys, shared)]
        if changed:
            given = set(map(id, shared))
            kept = {key: each for key, each in self._kept.outputs().items() if id(each) not in given}
            reply["kept"], shared = list(kept), [*shared, *kept.values()]
        encoder = Encoder(self, shared)
        reply["value"] = encoder.encode(value)
        if changed:
            numbers = {id(each): number for number, each in enumerate(shared)}
            reply["changed"] = encoder.changes(numbers[id(each)] for each in changed if id(each) in numbers)
        return reply | written, [*encoder.buffers, *contents]

    def _follow(self, line: Wire, message: dict[str, Any]) -> None:
        """Do what the grader needs done before the candidate runs on."""
        self._streams.follow(message.get("replaced", []))
        while how := message.get("release copies"):
            if how != "at once":
                gc.collect()
            line.send({"released": how, "dropped": self._kept.release(is_thorough=True)})
            message = line.receive()[0]

    def _send(self, line: Wire, message: dict[str, Any], buffers: list[Any]) -> None:
        if printed := self._streams.take():
            message["printed"] = printed
        line.send(message, buffers)

    def _describe(self, error: BaseException, operation: str) -> list[Any]:
        if operation in ("call", "import", "exec"):
            import traceback

            frames = error.__traceback__ and error.__traceback__.tb_next
            traceback.print_exception(type(error), error, frames, file=sys.__stderr__)
        kind = type(error)
        text = str(error.args[0]) if kind is KeyError and error.args else str(error)
        return [errors.describe(kind), text, getattr(error, "_raised_by_grader", None)]

    def export(self, value: Any, encoder: Encoder, depth: int) -> Any:
        if isinstance(value, Copy):
            return ["lent", value._number_]
        if isinstance(value, type) and issubclass(value, BaseException):
            return ["error type", errors.describe(value)]
        self._exported.setdefault(id(value), [value, 0])[1] += 1
        kind: Any = type(value)
        return ["handle", id(value), *_describe_class(kind)]

    def crosses_as_value(self, kind: Any) -> bool:
        if kind not in self._shared_records:
            members = list(kind.__members__) if issubclass(kind, Enum) else []
            line = self._lines[get_ident()]
            line.send({"defines": [kind.__module__, kind.__name__, records.shape(kind), members]})
            if line.receive()[0]["value"]:
                self._shared_records.add(kind)
        return kind in self._shared_records

    def find_record(self, module: str, name: str, shape: str) -> type | None:
        if os.path.isfile(f"{places.CHECKOUT}/{module.replace('.', '/')}.py"):
            with suppress(Exception):  # it may be imported only inside the function that is about to be called
                import_module(module)
        return records.find(module, name, shape, lambda _: True)

    def adopt(self, node: list[Any], decoder: Decoder, depth: int) -> Any:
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
            # The grader offers none of these, and says so in the attempt's feedback.
            refused = ("__setattr__", "__delattr__", "__setitem__", "__delitem__", "__copy__", "__deepcopy__")
            members |= {each: self._refused(each) for each in refused}
            if not set(methods) - {"__eq__", "__hash__"} and not properties:
                members |= dict.fromkeys(("__copy__", "__deepcopy__"), _detached)
            if "__call__" in methods:
                members |= dict.fromkeys(("__copy__", "__deepcopy__"), lambda it, *_: it)
            if "__next__" in methods:
                members.setdefault("__iter__", lambda it: it)
            self._copy_types[shape] = type(name, (Copy,), members)
        copy = self._copies.setdefault(key, self._copy_types[shape]())
        object.__setattr__(copy, "_number_", key)
        decoder.objects.append(copy)
        vars(copy).update(zip(fields, decoder.each(values, depth)))
        return copy

    def _method(self, name: str) -> Any:
        def iterate(copy: Copy) -> Any:
            answer = self._use(copy, name, (), {})
            return answer if hasattr(answer, "__next__") else iter(answer)  # it may be a list

        if name == "__iter__":
            return iterate
        return lambda copy, /, *arguments, **named: self._use(copy, name, arguments, named)

    def _refused(self, name: str) -> Any:
        return lambda copy, *_: self._use(copy, name, (), {})

    def _reader(self, name: str) -> Any:
        return lambda copy: self._use(copy, name, None, None)

    def _use(self, copy: Copy, name: str, arguments: Any, named: Any) -> Any:
        if not (line := self._lines.get(get_ident())):
            self._complain(cause := "the grader's objects can be used only from the thread that it called")
            raise RuntimeError(cause)
        encoder = Encoder(self)
        use = encoder.encode((copy._number_, name, arguments, named))
        self._send(line, {"use": use, "dropped": self._kept.release()}, encoder.buffers)
        while "do" in (message := line.receive())[0]:
            self._answer(line, *message)
        reply, buffers = message
        shared = [] if "raise" in reply else encoder.objects
        decoder = Decoder(self, buffers, shared)
        decoder.kept = self._kept.reusable(reply, len(shared))
        value = decoder.decode(reply["value"])
        decoder.each(reply.get("again", []), 0)
        role = copies.RETURNED if reply.get("is kept") else copies.ITS_OWN
        self._kept.receive(reply, decoder.objects[len(shared) :], role, reply.get("returned", 0))
        decoder.apply(reply.get("changed", ()))
        self._follow(line, reply)
        if "raise" not in reply:
            return value[0]
        description, text, number = reply["raise"]
        kind = StopIteration if description == errors.STOP else errors.rebuild(description, lambda _: True)
        error = errors.make(kind, text, *value)
        error._raised_by_grader = number
        raise error
