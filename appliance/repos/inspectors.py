"""Starts a quarantine process for each pack. Each is forked from a parent that has only imported libgit2."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from appliance.repos import quarantine

NO_CERTIFICATES = {"SSL_CERT_FILE": "/nonexistent", "SSL_CERT_DIR": "/"}  # pygit2 would load them as it starts


class Inspectors:
    def __init__(self) -> None:
        self._parent: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def warm(self) -> None:
        """Start the parent, if it is not running."""
        with self._lock:
            if self._parent and self._parent.poll() is None:
                return
            self.close()
            self._requests, theirs = socket.socketpair()
            with theirs:
                argv = [sys.executable, "-I", "-m", __name__]
                self._parent = subprocess.Popen(
                    argv, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=NO_CERTIFICATES, start_new_session=True
                )

    @contextmanager
    def inspect(self, job: dict[str, Any]) -> Iterator[IO[bytes]]:
        """What the process writes. It is killed when the block ends."""
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as verdict:
            with theirs:
                process = self._fork(theirs)
            try:
                ours.sendall(json.dumps(job).encode() + b"\n")
                yield verdict
            finally:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(process, signal.SIGKILL)
                os.close(process)

    def _fork(self, channel: socket.socket) -> int:
        with self._lock:
            self.warm()
            socket.send_fds(self._requests, [b"."], [channel.fileno()])
            if not (processes := socket.recv_fds(self._requests, 1, 1)[1]):
                raise ChildProcessError("the process that checks packs has ended; see the supervisor's log")
            os.set_inheritable(processes[0], False)
            return processes[0]

    def close(self) -> None:
        with self._lock:
            if self._parent:
                self._requests.close()
                self._parent.wait()
                self._parent = None


def serve(requests: socket.socket) -> None:
    """The parent. For each channel that it is sent, it forks, and answers with a descriptor for that process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # a child waits for its job, so none ends before it is named
    while channels := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=channels[0]) as channel:
            if (child := os.fork()) == 0:
                try:
                    requests.close()
                    quarantine.main(json.loads(channel.makefile("rb").readline()), channel.makefile("wb"))
                except (ConnectionError, json.JSONDecodeError):  # the supervisor has gone
                    pass
                except Exception:
                    sys.excepthook(*sys.exc_info())
                finally:
                    os._exit(0)
        socket.send_fds(requests, [b"."], [process := os.pidfd_open(child)])
        os.close(process)


if __name__ == "__main__":
    with suppress(ConnectionError):  # the supervisor has gone, in the middle of a request
        serve(socket.socket(fileno=sys.stdin.fileno()))
