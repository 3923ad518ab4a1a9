"""The workers' side. One parent, which imports code and never sees input, forks each of them."""

import gc
import importlib
import os
import pickle
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from appliance.workers import confinement, wire
from appliance.workers.wire import Kind

PID = struct.Struct("!I")
RUN = "run"
OPEN = "open"
NEXT = "next"


def fork_on_request(requests: socket.socket) -> None:
    """Import the module that each request names, and fork a worker if the request carries a channel."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        module, channels, _, _ = socket.recv_fds(requests, 1024, 1)
        if not module:
            return
        if module.decode() not in sys.modules:
            with suppress(ImportError):  # the worker meets it again, and reports it
                importlib.import_module(module.decode())
            gc.freeze()  # or a worker's collector would copy every page
        for descriptor in channels:
            with socket.socket(fileno=descriptor) as channel:
                if os.fork() == 0:
                    requests.close()
                    _run_worker(channel)


def _run_worker(channel: socket.socket) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()  # where the kernel shares the processor by session, this keeps its use apart from the loop's
        channel.sendall(PID.pack(os.getpid()))
        _serve(channel)
    except (ConnectionError, EOFError, pickle.UnpicklingError):  # the supervisor has hung up
        pass
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _serve(channel: socket.socket) -> None:
    incoming = channel.makefile("rb")
    outgoing = channel.makefile("wb")
    confinement.confine(pickle.load(incoming))
    items: Iterator[Any] = iter(())
    while True:
        verb, limits, function, arguments = pickle.load(incoming)
        if limits:
            confinement.limit(limits)
        try:
            if verb == RUN:
                answer = wire.encode(Kind.VALUE, function(*arguments))
            else:
                if verb == OPEN:
                    items = function(*arguments)
                answer = _next_of(items)
        except Exception as error:
            answer = wire.encode(Kind.ERROR, wire.Error.of(error))
        outgoing.writelines(answer)
        outgoing.flush()
        del arguments, answer


def _next_of(items: Iterator[Any]) -> list[bytes]:
    for item in items:
        return wire.encode(Kind.VALUE, item)
    return wire.encode(Kind.END, None)


def main() -> None:
    with suppress(ConnectionError):
        fork_on_request(socket.socket(fileno=sys.stdin.fileno()))
