"""Process 1 of every sandbox.

It reports what it sees, waits until the host has checked the sandbox and sent a command, runs that
command, and exits when the host hangs up. Its exit ends every other process, so a sandbox cannot
outlive its supervisor.
"""

from __future__ import annotations

import _thread
import json
import os
import select
import signal
import socket
from contextlib import suppress

from . import frames, kernel
from .relay import Relay

TYPE_CHECKING = False  # every container would pay for importing `typing`
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

SOCKETS = "/run/sandbox"
CHECK_SECONDS = 0.2


class Host:
    """Our end of the control channel."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(f"{SOCKETS}/control")
        self._reader = self.socket.makefile("rb")

    def send(self, kind: int, payload: bytes) -> None:
        self.socket.sendall(frames.pack(kind, payload))

    def receive(self) -> bytes:
        header = self._reader.read(frames.HEADER.size)
        if len(header) < frames.HEADER.size:
            os._exit(0)
        return self._reader.read(frames.HEADER.unpack(header)[1])


def main(describe: Callable[[], dict[str, Any]] = kernel.describe) -> NoReturn:
    # Process 1 receives no signal from inside that it has no handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    kernel.set_traceable(False)
    host = Host()
    host.send(frames.HELLO, json.dumps(describe()).encode())
    command = json.loads(host.receive())
    kernel.restrict_system_calls()

    relay = Relay({int(port): (f"{SOCKETS}/{name}", text) for port, (name, text) in command["relays"].items()})
    child, stdin, outputs = spawn(command)
    _thread.start_new_thread(forward_stdin, (host, stdin))
    if command["relays"]:
        _thread.start_new_thread(relay.run, ())
    supervise(host, child, outputs, command)


def spawn(command: dict[str, Any]) -> tuple[int, int, dict[int, int]]:
    stdin = os.pipe()
    stdout = os.pipe()
    stderr = os.pipe()
    theirs = (stdin[0], stdout[1], stderr[1])
    child = os.fork()
    if child == 0:
        for number, descriptor in enumerate(theirs):
            os.dup2(descriptor, number)
        exec_command(command)
    for descriptor in theirs:
        os.close(descriptor)
    return child, stdin[1], {stdout[0]: frames.STDOUT, stderr[0]: frames.STDERR}


def exec_command(command: dict[str, Any]) -> NoReturn:
    argv = command["argv"]
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
            signal.signal(number, signal.SIG_DFL)
        kernel.set_traceable(True)
        with open("/proc/self/oom_score_adj", "w") as score:  # spare init, which names the cause
            score.write("1000")
        env = {**os.environ, **command["env"]}
        env["PATH"] = env["PATH"].replace("$PATH", os.environ["PATH"])
        os.chdir(command["cwd"])
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        os.write(2, f"cannot run {argv[0]!r}: {getattr(error, 'strerror', error)}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def forward_stdin(host: Host, descriptor: int) -> None:
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        while data := host.receive():
            pipe.write(data)
            pipe.flush()
    while True:
        host.receive()


def supervise(host: Host, child: int, outputs: dict[int, int], command: dict[str, Any]) -> NoReturn:
    """Forward output and reap orphans. When the command ends, end what it left behind and report."""
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    poller = select.poll()
    poller.register(host.socket, 0)  # hang-ups alone: the other thread reads, and may be blocked on stdin
    for descriptor in (woken, *outputs):
        poller.register(descriptor, select.POLLIN)

    watch = kernel.Watch(command["scratch"], command["inodes"], command["pids"], command["memory"], CHECK_SECONDS)
    code = None
    while True:
        if code is None and (code := reap(child)) is not None:
            watch.note_exit()
        if limit := watch.exhausted():
            host.send(frames.EXHAUSTED, limit.encode())
        if code is not None:
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            if not outputs:
                break
        for descriptor, _ in poller.poll(CHECK_SECONDS * 1000):
            if descriptor == host.socket.fileno():
                os._exit(0)
            data = os.read(descriptor, frames.CHUNK)
            if descriptor == woken:
                continue
            if data:
                host.send(outputs[descriptor], data)
            else:
                poller.unregister(descriptor)
                del outputs[descriptor]
    host.send(frames.EXIT, str(code).encode())
    while True:  # the host still has counters to read; its hang-up ends the process from the other thread
        signal.pause()


def reap(child: int) -> int | None:
    """Collect every process that has ended. Returns the exit code of `child`, as a shell would, if it has."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
