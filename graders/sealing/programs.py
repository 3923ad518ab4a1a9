"""The grader's end of a program that runs in the candidate's sandbox."""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from graders import places
from graders.sealing import CandidateError, files, guards, view, wire
from graders.sealing.remote import Passing
from graders.sealing.wire import Wire

if TYPE_CHECKING:
    from subprocess import CompletedProcess

MAX_OUTPUT = 256 << 20
START_SECONDS = 30


def run(
    argv: list[str],
    cwd: str,
    env: dict[str, str],
    stdin: Iterable[bytes],
    output: Callable[[int, bytes], object],
    timeout: float | None = None,
    reveal: bool = False,
) -> int:
    """Returns the exit code. Hanging up, for whatever reason, kills the program."""
    passing, hidden = Passing(), guards.settings()["hidden"] and not reveal
    # A folder that the grader chose to work in is shared. The one that it starts in only receives.
    cwd = cwd if files.is_shareable(cwd) else places.CHECKOUT
    sharing, contents = passing.describe(argv[1:] + [cwd] * (cwd != places.START), cwd, scan=True)
    passing.roots.add(cwd)
    guards.exposed, room = True, MAX_OUTPUT
    with closing(Wire.dial(wire.PROGRAM)) as line:
        try:
            line.send({"argv": argv, "cwd": cwd, "env": env, "hidden": hidden, **sharing}, contents)
            _thread.start_new_thread(_feed, (line, stdin))
            # Until it starts, the time is the sandbox's and not the program's.
            started, deadline = False, None if timeout is None else time.monotonic() + timeout + START_SECONDS
            while True:
                message, buffers = line.receive(deadline)
                if not started and timeout is not None:
                    started, deadline = True, time.monotonic() + timeout
                if "exit" in message:
                    passing.take(message["files"], buffers)
                    return int.__index__(message["exit"])
                if message.get("stream") == 1 or (message.get("stream") == 2 and not hidden):
                    if (room := room - len(buffers[0])) < 0:
                        raise wire.WireError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
                    if hidden:
                        view.note_printed(bytes(buffers[0]))
                    output(message["stream"], bytes(buffers[0]))
        except (EOFError, ConnectionError, wire.WireError, LookupError, TypeError, AttributeError) as error:
            raise CandidateError(f"the candidate's sandbox did not finish the program: {error!r}") from None
        finally:
            with suppress(OSError):
                line.socket.shutdown(2)  # `_feed` may be holding the socket open


def _feed(line: Wire, stdin: Iterable[bytes]) -> None:
    with suppress(OSError):
        for chunk in filter(None, stdin):
            line.send({}, [chunk])
        line.send({})


def capture(
    argv: list[str], cwd: str, env: dict[str, str], stdin: bytes, timeout: float | None, reveal: bool
) -> CompletedProcess[bytes]:
    import subprocess

    streams = {1: bytearray(), 2: bytearray()}
    try:
        code = run(argv, cwd, env, [stdin], lambda stream, data: streams[stream].extend(data), timeout, reveal)
    except wire.Overdue:
        raise subprocess.TimeoutExpired(argv, timeout or 0, bytes(streams[1]), bytes(streams[2])) from None
    return subprocess.CompletedProcess(argv, code, bytes(streams[1]), bytes(streams[2]))


def run_as_script(path: str, spec: ModuleSpec | None, *, whole_process: bool) -> None:
    """The one case in which the candidate's output is the output of one of the grader's processes."""

    def write(stream: int, data: bytes) -> None:
        target = sys.stdout if stream == 1 else sys.stderr
        if hasattr(target, "buffer"):
            target.buffer.write(data)
        else:
            target.write(data.decode(errors="replace"))
        target.flush()

    usual = guards.settings()["environment"]
    env = {name: value for name, value in os.environ.items() if usual.get(name) != value and name != "PATH"}
    program = ["-m", spec.name] if spec and whole_process else [path]
    stdin = iter(lambda: os.read(0, wire.SMALL), b"") if whole_process else [sys.stdin.read().encode()]
    code = run(["python3", "-u", *program, *sys.argv[1:]], os.getcwd(), env, stdin, write)
    if whole_process:
        os._exit(code if 0 <= code < 256 else 128 - code if -128 < code < 0 else 1)
    if code:
        raise CandidateError(f"the candidate's script exited with {code}")
