"""The command of a candidate's sandbox. The candidate can change all of it, so none of it is trusted.

It keeps one connection to the link waiting. When the grader takes that up, it forks a process for
it, or passes it to the process that it belongs to.
"""

from __future__ import annotations

import _socket
import _thread
import os
import signal
import struct
import sys
from contextlib import suppress
from typing import Any, NoReturn

from graders import archive, places
from graders.sealing import files, wire
from graders.sealing.objects import Objects
from graders.sealing.wire import Wire

DESCRIPTOR = struct.Struct("i")


def main() -> None:
    archive.unpack(archive.read(places.ARCHIVE), places.CHECKOUT)
    os.chdir(places.CHECKOUT)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    processes: dict[bytes, _socket.socket] = {}
    while True:
        line = Wire.dial()
        greeting = line.socket.recv(wire.GREETING.size, _socket.MSG_WAITALL)
        purpose, name = wire.GREETING.unpack(greeting.ljust(wire.GREETING.size))
        if purpose == wire.CALLS:
            with suppress(KeyError, OSError):
                passed = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, DESCRIPTOR.pack(line.socket.fileno()))
                processes[name].sendmsg([b"."], [passed])
        elif purpose == wire.NEW_PROCESS:
            processes[name], inbox = _socket.socketpair()
            if _fork():
                serve_calls(line, inbox)
            inbox.close()
        elif purpose == wire.PROGRAM and _fork():
            serve_program(line)
        line.close()


def _fork() -> bool:
    if os.fork():
        return False
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return True


def _end() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def serve_calls(lifeline: Wire, inbox: _socket.socket) -> NoReturn:
    objects = Objects()

    def next_line() -> Wire:
        _, [(_, _, descriptor)], _, _ = inbox.recvmsg(1, _socket.CMSG_LEN(DESCRIPTOR.size), _socket.MSG_CMSG_CLOEXEC)
        return Wire(_socket.socket(fileno=DESCRIPTOR.unpack(descriptor)[0]))

    def serve_the_rest() -> None:
        while True:
            _thread.start_new_thread(objects.serve, (next_line(),))

    def end_with_the_grader() -> None:
        with suppress(OSError):
            lifeline.socket.recv(1)
        _end()

    _thread.start_new_thread(end_with_the_grader, ())
    first = next_line()
    _thread.start_new_thread(serve_the_rest, ())
    objects.serve(first)  # on the main thread, where signals work
    while True:
        signal.pause()


def _relay(process: Any, line: Wire, *, log_errors: bool) -> int:
    """Pass on a program's output until it exits. What it left running may hold the pipes open for longer."""
    import fcntl
    import select
    import termios

    streams = {process.stdout.fileno(): 1, process.stderr.fileno(): 2}
    exited, running = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(running)

    def forward(pipe: int, size: int) -> None:
        if not (data := os.read(pipe, size)):
            del streams[pipe]
            return
        line.send({"stream": streams[pipe]}, [data])
        if streams[pipe] == 2 and log_errors:
            os.write(2, data)  # for the operator, since the feedback will not quote it

    _thread.start_new_thread(wait, ())
    while exited not in (ready := select.select([*streams, exited], [], [])[0]):
        for pipe in ready:
            forward(pipe, wire.SMALL)
    for pipe in list(streams):
        if unread := DESCRIPTOR.unpack(fcntl.ioctl(pipe, termios.FIONREAD, DESCRIPTOR.pack(0)))[0]:
            forward(pipe, unread)
    return int(process.returncode)


def serve_program(line: Wire) -> NoReturn:
    import select
    import subprocess

    def feed(pipe: Any) -> None:
        with suppress(EOFError, ConnectionError), pipe:
            while chunks := line.receive()[1]:
                pipe.write(chunks[0])
                pipe.flush()

    def end_with_the_grader() -> None:
        poller = select.poll()
        poller.register(line.socket, select.POLLRDHUP)
        poller.poll()
        _end()

    try:
        request, contents = line.receive()
        given = files.Given()
        given.receive(request, contents)
        os.makedirs(request["cwd"], exist_ok=True)
        _thread.start_new_thread(end_with_the_grader, ())
        line.send({"started": True})
        try:
            pipe = subprocess.PIPE
            env = {**os.environ, **request["env"]}
            process = subprocess.Popen(
                request["argv"], cwd=request["cwd"], env=env, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            line.send({"stream": 2}, [f"cannot run {request['argv'][0]}: {error.strerror}\n".encode()])
            code = 127
        else:
            _thread.start_new_thread(feed, (process.stdin,))
            code = _relay(process, line, log_errors=request["hidden"])
        written, outputs = given.written()
        line.send({"exit": code, **written}, outputs)
    except Exception as error:
        print(f"the program's connection failed: {error!r}", file=sys.stderr)
    _end()
