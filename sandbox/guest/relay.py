"""Offers the sandbox's Unix sockets as loopback ports, for clients that speak only TCP.

One thread serves every connection, because threads count against the sandbox's process limit.
"""

from __future__ import annotations

import select
import socket

from . import loopback
from .scheduling import prefer_short_waits

CHUNK = 1 << 18


class End:
    """One side of a relayed connection."""

    peer: End

    def __init__(self, connection: socket.socket, unsent: bytes = b"") -> None:
        connection.setblocking(False)
        self.socket = connection
        self.unsent = memoryview(unsent)
        self.reading = True
        self.events = 0

    def wanted(self) -> int:
        readable = self.reading and not self.peer.unsent
        return (select.EPOLLIN if readable else 0) | (select.EPOLLOUT if self.unsent else 0)

    def step(self) -> None:
        self.flush()
        if not self.wanted() & select.EPOLLIN:
            return
        try:
            data = self.socket.recv(CHUNK)
        except BlockingIOError:
            return
        if data:
            self.peer.unsent = memoryview(data)
            self.peer.flush()
        else:
            self.reading = False
            self.peer.socket.shutdown(socket.SHUT_WR)

    def flush(self) -> None:
        try:
            if self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # it has stopped listening, but its answer may still be waiting
            self.unsent = memoryview(b"")
            self.peer.reading = False


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    return connection


class Relay:
    def __init__(self, ports: dict[int, tuple[str, str]]) -> None:
        self._poller = select.epoll()
        self._ends: dict[int, End] = {}
        self._silent: dict[int, tuple[socket.socket, str]] = {}
        self._listeners = {}
        for port, (path, greeting) in ports.items():
            listener = socket.create_server(("127.0.0.1", port), backlog=512)
            self._listeners[listener.fileno()] = (listener, path, greeting.encode())
            self._poller.register(listener, select.EPOLLIN)

    def run(self) -> None:
        prefer_short_waits()
        while True:
            for descriptor, _ in self._poller.poll():
                if descriptor in self._listeners:
                    self._accept(*self._listeners[descriptor])
                elif descriptor in self._silent:
                    self._route(*self._silent.pop(descriptor))
                elif descriptor in self._ends:
                    self._step(self._ends[descriptor])

    def _accept(self, listener: socket.socket, path: str, greeting: bytes) -> None:
        try:
            client, _ = listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if greeting:
                self._join(End(client), End(_connect(path), greeting))
            else:  # it speaks HTTP, and its first request says where it goes
                client.setblocking(False)
                self._silent[client.fileno()] = (client, path)
                self._poller.register(client, select.EPOLLIN)
        except OSError:
            return

    def _route(self, client: socket.socket, path: str) -> None:
        self._poller.unregister(client)
        try:
            server, to_server, to_client = loopback.divert(client) or (_connect(path), b"", b"")
        except OSError:
            client.close()
            return
        self._join(End(client, to_client), End(server, to_server))

    def _join(self, inner: End, outer: End) -> None:
        inner.peer = outer
        outer.peer = inner
        self._ends.update({inner.socket.fileno(): inner, outer.socket.fileno(): outer})
        self._step(inner)

    def _step(self, end: End) -> None:
        pair = (end, end.peer)
        try:
            end.step()
            finished = not (end.wanted() or end.peer.wanted())
        except OSError:
            finished = True
        for side in pair:
            self._listen_for(side, 0 if finished else side.wanted())
            if finished:
                del self._ends[side.socket.fileno()]
                side.socket.close()

    def _listen_for(self, end: End, events: int) -> None:
        # A socket that waits for nothing is taken out, or its hang-up would be reported without end.
        if events == end.events:
            return
        if not events:
            self._poller.unregister(end.socket)
        elif end.events:
            self._poller.modify(end.socket, events)
        else:
            self._poller.register(end.socket, events)
        end.events = events
