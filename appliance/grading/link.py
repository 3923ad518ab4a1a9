"""Joins each connection from a grader to one from its candidate. It reads none of what they say."""

import asyncio
from collections import deque
from typing import cast

MAX_CONNECTIONS = 256


class Link:
    def __init__(self) -> None:
        self.waiting: dict[str, deque[End]] = {"grader": deque(), "candidate": deque()}
        self.ends: dict[str, set[End]] = {"grader": set(), "candidate": set()}
        self.open = True
        self.called = asyncio.Event()
        """Whether the grader has asked for its candidate."""
        self.ready = asyncio.Event()
        """Whether the candidate's sandbox has unpacked the submission and is listening."""

    def from_grader(self) -> asyncio.Protocol:
        self.called.set()
        return End(self, "grader", "candidate")

    def from_candidate(self) -> asyncio.Protocol:
        self.ready.set()
        return End(self, "candidate", "grader")

    def close(self) -> None:
        self.open = False
        for end in [end for ends in self.ends.values() for end in ends]:
            end.transport.abort()


class End(asyncio.Protocol):
    def __init__(self, link: Link, side: str, other: str) -> None:
        self._link = link
        self._side = side
        self._other = other
        self._peer: End | None = None
        self._early = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        link = self._link
        if not link.open or len(link.ends[self._side]) >= MAX_CONNECTIONS:
            self.transport.abort()
            return
        link.ends[self._side].add(self)
        if not link.waiting[self._other]:
            link.waiting[self._side].append(self)
            return
        self._peer = peer = link.waiting[self._other].popleft()
        peer._peer = self
        if peer._early:
            peer.transport.resume_reading()
            peer.data_received(peer._early)

    def data_received(self, data: bytes) -> None:
        if not self._peer:
            self._early += data
            self.transport.pause_reading()
        elif not self._peer.transport.is_closing():
            self._peer.transport.write(data)

    def pause_writing(self) -> None:
        if self._peer:
            self._peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._peer and not self._peer.transport.is_closing():
            self._peer.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._link.ends[self._side].discard(self)
        if self._peer:
            self._peer.transport.close()
        elif self in self._link.waiting[self._side]:
            self._link.waiting[self._side].remove(self)
