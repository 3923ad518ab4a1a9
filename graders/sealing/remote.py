"""The grader's end of a call. Each of its processes has one process in the candidate's sandbox."""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from graders import places
from graders.sealing import (
    CandidateError,
    Unsealable,
    callers,
    codec,
    errors,
    files,
    meters,
    notes,
    records,
    sharing,
    streams,
    wire,
)
from graders.sealing.codec import Decoder, Encoder
from graders.sealing.copies import Originals
from graders.sealing.handles import Handle, handle_type
from graders.sealing.lending import Lender
from graders.sealing.wire import Wire

Message = tuple[dict[str, Any], list[Any], set[int]]
"""Its text, its buffers, and the keys of the copies that are stale unless the candidate has dropped them."""
MAX_FETCHED = 4
# These may come between a change to a value and the call that passes it again.
PREPARATORY = ("getattr", "defines", "store")
# With their exceptions the candidate could skip a test, or end a run of tests as if all had gone well.
TEST_RUNNERS = ("unittest", "doctest", "pytest", "_pytest", "bdb", "graders")
COMMON_CLASSES = ("function", "type", "generator", "module", "method", "builtin_function_or_method")


class Remote:
    """A candidate's process. A call's arguments are its subject, a detail such as a name, then the grader's values."""

    def __init__(self, name: bytes, lifeline: Wire | None) -> None:
        self._name = name
        self._lifeline = lifeline
        self._pid = self._first_pid = os.getpid()
        self._idle: list[Wire] = []
        self._in_callback: dict[int, Wire] = {}
        self._handles: WeakValueDictionary[int, Handle] = WeakValueDictionary()
        self._shared_records: set[type] = set()
        self._fetched: dict[tuple[int, str], tuple[Handle, Any, list[Callable[[], bool]]]] = {}
        self._sharing = sharing.Sharing()
        self._activity = files.Activity(seen=True)
        self.released: list[tuple[int, int]] = []
        self.outputs: dict[int, Any] = {}
        """The grader's values that the candidate may change, by id."""
        self._lender = Lender(self.outputs)
        self._originals = Originals(self._lender.watch, self.outputs)

    def call(self, operation: str, *arguments: Any) -> Any:
        if self._pid != os.getpid():  # after a fork, the connections are the parent's
            self._pid = os.getpid()
            self._idle = []
            self._in_callback = {}
            self._originals = Originals(self._lender.watch, self.outputs)
        self._store_fetched(keep=operation == "getattr")
        encoder = Encoder(self)
        nodes = [encoder.encode(argument) for argument in arguments[:2]]
        encoder.texts.clear()
        nodes += [encoder.encode(argument) for argument in arguments[2:]]
        self._lender.note_passed(encoder)
        given = [each for each in arguments[2:] if not isinstance(each, Handle)]
        paths = [str(each) for each in given if isinstance(each, (str, os.PathLike)) and str(each).startswith("/")]
        offer, contents = self._sharing.offer(paths, places.CHECKOUT, scan=self._activity.take())
        self._sharing.check_mentions(encoder.texts)
        request, stale = self._originals.send(encoder)
        request |= {"do": operation, "with": nodes, **offer}
        if operation not in PREPARATORY:
            meters.note_call()
        if given or contents:
            notes.flag(notes.GIVEN)
        if self.released and self._pid == self._first_pid:
            request["release"] = self.released
            self.released = []
        nested = self._in_callback.get(_thread.get_ident())
        line = nested or self._take_line()
        try:
            message = request, encoder.buffers + contents, set() if operation in PREPARATORY else stale
            result, error = self._converse(line, message, encoder)
        except BaseException:
            line.close()  # whatever interrupted us, the answer may still be on its way
            raise
        if not nested:
            self._idle.append(line)
        if error:
            raise error
        if stale and operation == "getattr" and not isinstance(result, Handle):
            self.call("nothing")  # what was read may have come from a stale copy
        return result

    def _store_fetched(self, *, keep: bool) -> None:
        """Send back changes to fetched attributes, as `handle.items.append(1)` changes only a copy."""
        fetched = self._fetched
        self._fetched = {}
        for (number, name), (handle, value, watches) in list(fetched.items())[-MAX_FETCHED:]:
            if any(has_changed() for has_changed in watches):
                self.call("store", handle, name, value)
            elif keep:
                self._fetched[number, name] = handle, value, watches

    def _take_line(self) -> Wire:
        try:
            return self._idle.pop()
        except IndexError:
            return Wire.dial(wire.CALLS, self._name, sharing.note_told)

    def _converse(self, line: Wire, first: Message, encoder: Encoder) -> tuple[Any, Exception | None]:
        message, buffers, stale = first
        raised: list[Exception] = []
        while True:
            try:
                if replaced := streams.replaced():
                    message["replaced"] = replaced
                if stale:
                    message.setdefault("release copies", "at once")
                line.send(message, buffers)
                reply, received = line.receive()
            except (EOFError, ConnectionError):
                raise CandidateError("the candidate's process ended before it answered") from None
            except wire.WireError as error:
                notes.refuse(f"a message cannot cross between grader and candidate: {error}", is_candidates=True)
            try:
                if "printed" in reply:
                    streams.deliver(reply["printed"])
                if "defines" in reply:
                    message = {"value": self._defines(*reply["defines"])}
                    buffers = []
                    continue
                if "use" not in reply and "released" not in reply:
                    return self._read_reply(first[0], encoder, reply, received, raised)
                self._originals.hear(reply)
                if "released" in reply:
                    message, buffers, stale = self._after_release(reply["released"], stale)
                    continue
                decoder = Decoder(self, received)
                use = decoder.decode(reply["use"])
                notes.said(decoder.texts[1:])  # the first says which method is meant
            except Unsealable:
                raise
            except ImportError as error:
                notes.refuse(f"the candidate returned a value that needs {error.name}; add that to grader.setup")
            except Exception as error:  # libraries raise all sorts at what they cannot build
                raise CandidateError(f"the candidate's reply is malformed ({type(error).__name__})") from None
            message, buffers, stale = self._serve_callback(line, use, decoder.objects, raised)
            if line.closed:
                raise CandidateError("the candidate broke off a call that the grader made from a callback")

    def _after_release(self, how: str, stale: set[int]) -> Message:
        """The candidate is never told which values have changed."""
        if not self._originals.any_kept(stale):
            return {}, [], set()
        if how == "at once":
            return {"release copies": "after collecting garbage"}, [], stale
        notes.refuse(
            "the candidate kept its copy of an argument, and the grader has changed the original since. To have the "
            "copy follow, the grader passes self.candidate.output(value); otherwise it passes a copy of its own",
            is_candidates=True,
        )

    def _serve_callback(self, line: Wire, use: Any, its_values: list[Any], raised: list[Exception]) -> Message:
        thread = _thread.get_ident()
        outer = self._in_callback.get(thread)
        self._in_callback[thread] = line
        try:
            watches = list(map(codec.watch, its_values))
            result = self._lender.use(*use)
            encoder = Encoder(self, its_values)
            encoder.in_attribute = use[2] is None or not self._lender.is_passed(use[0])
            is_kept = sys.getrefcount(result) > 2  # beyond our name for it, and this argument
            value = encoder.encode(result)
            encoder.own(result, len(its_values))
            message = {"is kept": is_kept, "returned": len(encoder.objects) - len(its_values)}
            # The object goes too, since a method may have changed its data.
            message["value"] = ["tuple", [value, encoder.encode(self._lender.original(use[0]))], []]  # type: ignore[assignment]
            copies, stale = self._originals.send(encoder, len(its_values))
            changed = encoder.changes(number for number, has_changed in enumerate(watches) if has_changed())
            return {**message, **copies, "changed": changed}, encoder.buffers, stale
        except Exception as error:
            raised.append(error)
            encoder = Encoder(self)
            encoder.in_attribute = True
            state = encoder.encode(_offered_state(error))
            copies, stale = self._originals.send(encoder)
            description = [errors.describe(type(error)), str(error), len(raised) - 1]
            return {"raise": description, "value": state, **copies}, encoder.buffers, stale
        finally:
            if not outer:
                del self._in_callback[thread]

    def _read_reply(
        self, request: dict[str, Any], encoder: Encoder, reply: Any, buffers: list[bytearray], raised: list[Exception]
    ) -> tuple[Any, Exception | None]:
        if "cannot" in reply:
            notes.said([reply["cannot"]])
            notes.refuse(f"the candidate's call cannot cross: {reply['cannot'][:200]!a}", is_candidates=True)
        if reply.get("altered"):
            notes.flag(notes.ALTERED)
        self._sharing.take(reply, buffers)
        decoder = Decoder(self, buffers, encoder.objects + self._originals.outputs(reply.get("kept", ())))
        self._originals.allow_changes([decoder.objects[number] for number, _ in reply.get("changed", ())])
        shared = len(decoder.objects)
        value = decoder.decode(reply["value"])
        decoder.apply(reply.get("changed", ()))
        self._originals.hear(reply)
        is_empty = value is None or isinstance(value, Handle) or (request["do"] == "defines" and type(value) is bool)
        if reply.get("changed") or not is_empty:
            notes.said(decoder.texts)
        if "raise" in reply:
            return None, self._error(request["do"], raised, value, *reply["raise"])
        if request["do"] == "getattr" and decoder.objects[shared:]:
            (_, number), name = request["with"]
            self._fetched[number, name] = self._handles[number], value, list(map(codec.watch, decoder.objects[shared:]))
        return value, None

    def _error(
        self, operation: str, raised: list[Exception], state: Any, description: Any, text: Any, own: Any
    ) -> Exception:
        if own is not None and not isinstance(raised[own], errors.LOOP_ENDERS):
            return raised[int(own)]
        if description == errors.STOP and operation == "next":
            return StopIteration()
        kind = _error_type(description)
        text = str(text)[:10_000]
        if kind is CandidateError:
            text = f"{description[1][:80]}: {text}"
            state = None
        notes.said([text])
        if issubclass(kind, FileNotFoundError):
            self._sharing.check_not_missed(text, os.getcwd())
        error = errors.make(kind, text, *(state or ((text,), {})))
        error.from_candidate = True
        return error  # type: ignore[no-any-return]

    def export(self, value: Any, encoder: Encoder, depth: int) -> Any:
        if not isinstance(value, Handle):
            return self._lender.lend(value, encoder, depth)
        if value._owner_ is not self:
            notes.refuse("it passes an object from one of the candidate's processes to another; pass plain data")
        return ["handle", value._number_]

    def adopt(self, node: list[Any], decoder: Decoder, depth: int) -> Any:
        if node[0] == "error type":
            return _error_type(node[1])
        tag, number, *details = node
        if type(number) is not int:
            raise ValueError("a reference is malformed")
        if tag == "lent":
            return self._lender.original(number)
        handle = self.handle(number, tuple(details[0].split()), details[1])
        object.__setattr__(handle, "_received_", handle._received_ + 1)
        return handle

    def handle(self, number: int, classes: tuple[str, ...], traits: str) -> Handle:
        if (handle := self._handles.get(number)) is None:
            _note_class(classes[0].rpartition(":")[2])
            handle = self._handles[number] = handle_type(classes, traits)(self, number)
        return handle

    def reduce(self, handle: Handle) -> tuple[Any, ...]:
        """Pickle a handle for another of the grader's processes. The real object is then kept for good."""
        object.__setattr__(handle, "_received_", 0)
        return _revive, (self._name, handle._number_, handle._classes_, handle._traits_)

    def crosses_as_value(self, kind: Any) -> bool:
        if kind in self._shared_records:
            return True
        if fields := getattr(kind, "__dataclass_fields__", None):
            # One with private fields, or with methods that may change it, is lent.
            is_stateful = records.method_files(kind) and not kind.__dataclass_params__.frozen
            if is_stateful or any(name.startswith("_") for name in fields):
                return False
        if _may_be_built(kind) and self.call("defines", (kind.__module__, kind.__name__, records.shape(kind))):
            self._shared_records.add(kind)
        return kind in self._shared_records

    def find_record(self, module: str, name: str, shape: str) -> type | None:
        return records.find(module, name, shape, _may_be_built)

    def _defines(self, module: str, name: str, shape: str, members: list[str]) -> bool:
        if self.find_record(module, name, shape):
            return True
        if members:
            _note_enum(" ".join([name, *members]))
        return False


def _error_type(description: Any) -> type[Exception]:
    kind = errors.rebuild(description, _is_shared)
    if kind.__module__ != "builtins" and kind is not CandidateError:
        notes.said([kind.__name__])
    return kind


def _is_shared(kind: type) -> bool:
    """Return whether the class is a library's or the seed has its module. The grader's others cannot be raised."""
    if callers.is_authors(kind):
        return kind.__module__.rpartition(".")[2] in notes.settings()["seed_modules"]
    is_plain = not any("__new__" in vars(base) for base in kind.__mro__ if base.__module__ != "builtins")
    return is_plain and kind.__module__.partition(".")[0] not in TEST_RUNNERS


def _offered_state(error: Exception) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return an exception's public data. A library's may hold a whole document, so gives only text and numbers."""
    arguments, attributes = errors.state(error)
    attributes = {name: value for name, value in attributes.items() if name[0] != "_"}
    if type(error).__module__ == "builtins" and not isinstance(error, errors.CHECKED):
        is_plain = all(type(each) in codec.SIMPLE_OR_INT for each in arguments)
        plain = {name: each for name, each in attributes.items() if type(each) in codec.SIMPLE_OR_INT}
        return arguments if is_plain else (str(error),), plain
    if callers.is_authors(type(error)):
        return arguments, attributes
    return (str(error),), {name: each for name, each in attributes.items() if type(each) is int}


def _may_be_built(kind: type) -> bool:
    return issubclass(kind, Enum) or callers.is_authors(kind)


@cache
def _note_enum(description: str) -> None:
    notes.add(notes.ENUMS, [description])


@cache
def _note_class(name: str) -> None:
    if name not in COMMON_CLASSES:
        notes.said([name])


_remotes: dict[bytes, Remote] = {}


def _revive(name: bytes, number: int, classes: tuple[str, ...], traits: str) -> Handle:
    if name not in _remotes:
        _remotes[name] = Remote(name, None)
    return _remotes[name].handle(number, classes, traits)


@cache
def candidate() -> Remote:
    name = os.urandom(16)
    _remotes[name] = Remote(name, Wire.dial(wire.NEW_PROCESS, name))
    return _remotes[name]
