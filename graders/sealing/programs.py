"""The grader's end of a program that runs in the candidate's sandbox."""

from __future__ import annotations

import _thread
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from graders import places
from graders.sealing import CandidateError, Unsealable, notes, sharing, wire
from graders.sealing.wire import Wire

if TYPE_CHECKING:
    from subprocess import CompletedProcess

MAX_OUTPUT = 256 << 20
START_SECONDS = 30
# These name the grader's folders without being meant for the candidate.
OWN_VARIABLES = ("PYTHON", "PYTEST", "PATH", "PWD", "OLDPWD", "HOME", "TMPDIR")


def run(
    argv: list[str],
    cwd: str,
    env: dict[str, str],
    stdin: Iterable[bytes],
    output: Callable[[int, bytes], object],
    timeout: float | None = None,
    reveal: bool = False,
    inherited: Collection[str] = (),
) -> int:
    """Return the exit code. Hanging up, for whatever reason, kills the program.

    `inherited` are words in `argv` that the grader did not choose to pass.
    """
    if not sharing.is_shareable(cwd):
        cwd = places.CHECKOUT
    words = [word.partition("=")[2] if word[:1] == "-" else word for word in argv[1:] if word not in inherited]
    # The files of a folder that the grader chose to work in go too, and not those of the one that it starts in.
    folders = [] if cwd == places.START else [cwd]
    shared = sharing.Sharing()
    offer, contents = shared.offer(words + folders, cwd, scan=True)
    shared.check_mentions([*words, *(value for name, value in env.items() if not name.startswith(OWN_VARIABLES))])
    if env or contents or not (reveal or all(map(_gives_nothing, argv[1:]))):
        notes.flag(notes.GIVEN)
    reveal = reveal and not notes.has(notes.GIVEN)
    room = MAX_OUTPUT
    tails = {1: b"", 2: b""}
    with closing(Wire.dial(wire.PROGRAM, on_send=sharing.note_told)) as line:
        try:
            line.send({"argv": argv, "cwd": cwd, "env": env, "hidden": notes.settings()["hidden"], **offer}, contents)
            _thread.start_new_thread(_feed, (line, stdin, shared))
            # Until it starts, the time is the sandbox's and not the program's.
            started = False
            deadline = None if timeout is None else time.monotonic() + timeout + START_SECONDS
            while True:
                message, buffers = line.receive(deadline)
                if not started and timeout is not None:
                    started = True
                    deadline = time.monotonic() + timeout
                if "exit" in message:
                    shared.take(message, buffers)
                    if message["exit"] and not reveal:
                        notes.flag(notes.ANSWERED)
                    if message["exit"]:
                        shared.check_not_missed(tails[2].decode(errors="replace"), cwd)
                    return max(-255, min(255, int.__index__(message["exit"])))
                if (stream := message.get("stream")) in (1, 2):
                    data = bytes(buffers[0])
                    room -= len(data)
                    if room < 0:
                        raise wire.WireError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
                    # A word may have been cut in two, with the other stream's output in between.
                    notes.add(notes.KNOWN if reveal else notes.SAID, [tails[stream][-64:] + data])
                    tails[stream] = (tails[stream] + data)[-1000:]
                    if not reveal:
                        notes.flag(notes.ANSWERED)
                    output(stream, data)
        except (EOFError, ConnectionError, wire.WireError, LookupError, TypeError, ValueError, AttributeError) as error:
            cause = error if isinstance(error, wire.WireError) else type(error).__name__  # others may quote it
            raise CandidateError(f"the candidate's sandbox did not finish the program: {cause}") from None
        finally:
            with suppress(OSError):
                line.socket.shutdown(2)  # `_feed` may be holding the socket open


def _gives_nothing(word: str) -> bool:
    """Return whether an argument is only how Python is told to run a submitted file."""
    path = os.path.join(places.CHECKOUT, word)
    return word == "-u" or (places.is_below(path, places.CHECKOUT) and os.path.lexists(path))


def _feed(line: Wire, stdin: Iterable[bytes], shared: sharing.Sharing) -> None:
    with suppress(OSError):
        for chunk in filter(None, stdin):
            notes.flag(notes.GIVEN)
            with suppress(Unsealable):  # its mark stays
                shared.check_mentions([chunk.decode(errors="replace")])
            line.send({}, [chunk])
        line.send({})


def capture(
    argv: list[str], cwd: str, env: dict[str, str], stdin: bytes, timeout: float | None, reveal: bool
) -> CompletedProcess[bytes]:
    import subprocess

    is_revealed = reveal and not stdin
    streams = {1: bytearray(), 2: bytearray()}
    try:
        code = run(argv, cwd, env, [stdin], lambda stream, data: streams[stream].extend(data), timeout, is_revealed)
    except wire.DeadlinePassed:
        raise subprocess.TimeoutExpired(argv, timeout or 0, bytes(streams[1]), bytes(streams[2])) from None
    return subprocess.CompletedProcess(argv, code, bytes(streams[1]), bytes(streams[2]))


def run_as_script(path: str, spec: ModuleSpec | None, *, whole_process: bool) -> None:
    """Run a candidate's script, with its output as this process's own.

    Nothing else passes the candidate's output on.
    """

    def write(stream: int, data: bytes) -> None:
        target = sys.stdout if stream == 1 else sys.stderr
        if hasattr(target, "buffer"):
            target.buffer.write(data)
        else:
            target.write(data.decode(errors="replace"))
        target.flush()

    usual = notes.settings()["environment"]
    env = {name: value for name, value in os.environ.items() if usual.get(name) != value and name != "PATH"}
    program = ["-m", spec.name] if spec and whole_process else [path]
    stdin = iter(lambda: os.read(0, wire.SMALL), b"") if whole_process else [sys.stdin.read().encode()]
    with open("/proc/self/cmdline") as file:  # under `runpy`, sys.argv may still be that of the grader's own script
        inherited = [] if whole_process else file.read().split("\0")
    code = run(["python3", "-u", *program, *sys.argv[1:]], os.getcwd(), env, stdin, write, inherited=inherited)
    if whole_process:
        if -128 < code < 0:  # killed by a signal
            code = 128 - code
        os._exit(code if 0 <= code < 256 else 1)
    if code:
        raise CandidateError(f"the candidate's script exited with {code}")
