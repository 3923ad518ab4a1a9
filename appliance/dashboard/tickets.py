"""Secrets that stand for something for a while: login links, sessions and frames. A restart ends them all."""

import secrets
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Generic, TypeVar

T = TypeVar("T")


def _digest(ticket: str) -> bytes:
    """Return the key that a ticket is stored under, so that the time of a lookup reveals nothing of the ticket."""
    return sha256(ticket.encode(errors="replace")).digest()


class Tickets(Generic[T]):
    def __init__(self, seconds: float, most: int, clock: Callable[[], float] = time.time) -> None:
        self._seconds = seconds
        self._most = most
        self._clock = clock
        self._issued: dict[bytes, tuple[float, int, T]] = {}

    def issue(self, uid: int, value: T) -> str:
        """Return a new ticket. An account that holds too many loses its oldest, and no other account loses any."""
        now = self._clock()
        self._issued = {key: entry for key, entry in self._issued.items() if entry[0] > now}
        if len(held := [key for key, entry in self._issued.items() if entry[1] == uid]) >= self._most:
            del self._issued[held[0]]
        ticket = secrets.token_urlsafe(32)
        self._issued[_digest(ticket)] = now + self._seconds, uid, value
        return ticket

    def get(self, ticket: str) -> T | None:
        entry = self._issued.get(_digest(ticket))
        return entry[2] if entry and entry[0] > self._clock() else None

    def take(self, ticket: str) -> T | None:
        """Return a ticket's value, and void the ticket."""
        value = self.get(ticket)
        self._issued.pop(_digest(ticket), None)
        return value
