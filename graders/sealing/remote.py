"""The grader's end of a call. Each of its processes has one process in the candidate's sandbox."""

from __future__ import annotations

import _thread
import os
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from graders import places
from graders.sealing import CandidateError, codec, errors, files, guards, lending, view, wire
from graders.sealing.codec import Decoder, Encoder
from graders.sealing.handles import CallableHandle, Handle
from graders.sealing.wire import Wire


class Passing:
    """The paths that the grader has chosen to share by passing them."""

    def __init__(self) -> None:
        self.roots = {places.CHECKOUT}
        self.suggested: set[str] = set()
        """Paths that came from the candidate. Handing one back must not fetch the file."""

    def describe(self, words: Any, cwd: str | None, *, scan: bool) -> tuple[dict[str, Any], list[bytes]]:
        """The folders and files that the other side needs. Relative paths count only if `cwd` is given."""
        named = set()
        for word in words:
            if isinstance(word, (str, os.PathLike)) and len(text := os.fsdecode(word)) < 4096 and "\0" not in text:
                text = text.partition("=")[2] if text.startswith("-") else text
                if text and (cwd or text.startswith("/")) and text not in self.suggested:
                    named.add(os.path.normpath(os.path.join(cwd or "/", text)))
        named = {path for path in named if files.is_shareable(path) and os.path.isdir(os.path.dirname(path))}
        self.roots |= {path for path in named if not places.is_below(path, places.CHECKOUT)}
        sent = view.outgoing(named | {places.CHECKOUT} if scan else named)
        if not sent and not named:
            return {}, []
        folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in named]
        return {"roots": sorted(named), "folders": folders, "files": [path for path, _ in sent]}, [
            data for _, data in sent
        ]

    def take(self, paths: Any, buffers: list[bytearray]) -> None:
        for path, content in zip(paths, buffers[len(buffers) - len(paths) :]):
            view.accept(path, bytes(content), self.roots)


class Remote:
    def __init__(self) -> None:
        self._name = os.urandom(16)
        self._lifeline = Wire.dial(wire.NEW_PROCESS, self._name)
        self._pid = self._owner = os.getpid()
        self._idle: list[Wire] = []
        self._in_callback: dict[int, Wire] = {}
        self._handles: WeakValueDictionary[int, Handle] = WeakValueDictionary()
        self._error_types: dict[int, type[Exception]] = {}
        self._lender, self._passing = lending.Lender(), Passing()
        self._activity = files.Activity(seen=True)
        self.released: list[tuple[int, int]] = []

    def call(self, operation: str, *arguments: Any) -> Any:
        encoder = Encoder(self._export)
        request = {"do": operation, "with": [encoder.encode(argument) for argument in arguments]}
        sharing, contents = self._passing.describe(arguments, None, scan=self._activity.take())
        if self._pid != os.getpid():  # after a fork, the connections are the parent's
            self._pid, self._idle, self._in_callback = os.getpid(), [], {}
        if self.released and self._pid == self._owner:
            request["release"], self.released = self.released, []
        nested = self._in_callback.get(_thread.get_ident())
        line = nested or self._take_line()
        try:
            result, error = self._converse(line, request | sharing, encoder, contents)
        except BaseException:
            line.close()  # whatever interrupted us, the answer may still be on its way
            raise
        if not nested:
            self._idle.append(line)
        if error:
            raise error
        return result

    def _take_line(self) -> Wire:
        try:
            return self._idle.pop()
        except IndexError:
            return Wire.dial(wire.CALLS, self._name)

    def _converse(
        self, line: Wire, request: dict[str, Any], encoder: Encoder, contents: list[bytes]
    ) -> tuple[Any, Exception | None]:
        message, buffers = request, encoder.buffers + contents
        raised: list[Exception] = []
        while True:
            try:
                line.send(message, buffers)
                reply, received = line.receive()
            except (EOFError, ConnectionError):
                raise CandidateError("the candidate's process ended before it answered") from None
            except wire.WireError as error:
                raise CandidateError(f"a message cannot cross between grader and candidate: {error}") from None
            guards.exposed = True
            try:
                if "use" not in reply:
                    return self._read_reply(reply, received, encoder, request["do"], raised)
                use = Decoder(self._adopt, received).decode(reply["use"])
            except ImportError as error:
                raise CandidateError(
                    f"the candidate returned a value that needs {error.name}; add that to grader.setup"
                ) from None
            except Exception as error:  # libraries raise all sorts at what they cannot build
                raise CandidateError(f"the candidate's reply is malformed ({type(error).__name__})") from None
            message, buffers = self._serve_callback(line, use, raised)
            if line.closed:
                raise CandidateError("the candidate broke off a call that the grader made from a callback")

    def _serve_callback(self, line: Wire, use: Any, raised: list[Exception]) -> tuple[dict[str, Any], list[Any]]:
        thread, encoder = _thread.get_ident(), Encoder(self._export)
        outer = self._in_callback.get(thread)
        self._in_callback[thread] = line
        try:
            # The object goes too, since a method may have changed its data.
            return {"value": encoder.encode((self._lender.use(*use), self._lender.original(use[0])))}, encoder.buffers
        except Exception as error:
            raised.append(error)
            return {"raise": [errors.builtin_base(type(error)), str(error), len(raised) - 1]}, []
        finally:
            if not outer:
                del self._in_callback[thread]

    def _read_reply(
        self, reply: Any, buffers: list[bytearray], encoder: Encoder, operation: str, raised: list[Exception]
    ) -> tuple[Any, Exception | None]:
        self._passing.take(reply.get("files", ()), buffers)
        decoder = Decoder(self._adopt, buffers, encoder.objects)
        value = decoder.decode(reply["value"])
        for number, node in reply.get("changed", ()):
            target, content = encoder.objects[number], decoder.decode(node)
            if self._lender.has_lent(target):
                lending.assign(target, content)
            else:
                codec.assign(target, content)
        for text in [value] if type(value) is str else value[:64] if type(value) in (list, tuple) else ():
            if type(text) is str:
                guards.note_text(text)
                if text.startswith("/"):
                    self._passing.suggested.add(text)
        if "raise" not in reply:
            return value, None
        base, text, own = reply["raise"]
        if own is not None and not isinstance(raised[own], errors.NEVER):
            return None, raised[own]
        if base == "StopIteration" and operation == "next":
            return None, StopIteration()
        text = view.HIDDEN if guards.settings()["hidden"] else str(text)[:10_000]
        kind = value if value in self._error_types.values() else errors.safe_base(base)
        error: Any = kind(text if kind is not CandidateError else f"the candidate raised {_builtin_name(base)}: {text}")
        error.from_candidate = True
        return None, error

    def _export(self, value: Any, encoder: Encoder, depth: int) -> Any:
        if isinstance(value, Handle):
            return ["handle", value._number_]
        return self._lender.lend(value, encoder, depth)

    def _adopt(self, node: list[Any], decoder: Decoder, depth: int) -> Any:
        tag, number, *details = node
        if type(number) is not int:
            raise ValueError("a reference is malformed")
        if tag == "lent":
            return self._lender.original(number)
        if tag == "error type":
            if number not in self._error_types:
                name, base, parent = details[0], details[1], decoder.decode(details[2], depth)
                parent = parent if parent in self._error_types.values() else errors.safe_base(base)
                name = parent.__name__ if guards.settings()["hidden"] else name[:80]
                self._error_types[number] = type(name, (parent,), {})
            return self._error_types[number]
        if (handle := self._handles.get(number)) is None:
            kind = CallableHandle if "call" in details[0] else Handle
            handle = self._handles[number] = kind(self, number, str(details[0]))
        object.__setattr__(handle, "_received_", handle._received_ + 1)
        return handle


def _builtin_name(name: Any) -> str:
    return name if name in ("SystemExit", "KeyboardInterrupt", "GeneratorExit", "StopIteration") else "an exception"


@cache
def candidate() -> Remote:
    return Remote()
