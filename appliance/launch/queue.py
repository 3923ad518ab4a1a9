"""The admission queue: every launch waits here until its memory can be promised.

`memory.py` says whether a claim fits. This says whose turn it is. It knows a piece of work only by its id.
"""

import asyncio
import ctypes
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil

from appliance.launch.memory import Claim, Reservations, Verdict
from sandbox.errors import LaunchRefused

HOST_SHARE = 512 << 20
RECHECK_SECONDS = 2
# glibc keeps what a burst of work has freed, until it is told to give that back.
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", int)

Line = tuple[str, str | None]
"""A piece of work and a room. An agent that waits therefore never stands ahead of its own run's grader."""


@dataclass(frozen=True)
class Waiting:
    """A launch in the queue, as the operator is shown it."""

    place: int
    work: str
    principal: str
    role: str
    memory: int
    seconds: int
    reason: str
    stuck: bool
    """Whether the launch cannot start until some work that may last for ever has ended."""


@dataclass(eq=False)
class Ticket:
    work: str
    principal: str
    role: str
    claim: Claim
    turn: int = 0
    """When the ticket arrived or, if that is later, when a sandbox of its line last ended."""
    since: float = field(default_factory=time.monotonic)
    admitted: asyncio.Future[None] = field(default_factory=asyncio.Future)

    @property
    def line(self) -> Line:
        return self.work, self.claim.room


def _host_has_memory() -> bool:
    return psutil.virtual_memory().available > HOST_SHARE


def _mib(size: int) -> str:
    return f"{size >> 20} MiB"


class AdmissionQueue:
    def __init__(self, capacity: int | None = None, host_has_memory: Callable[[], bool] = _host_has_memory) -> None:
        self.capacity = psutil.virtual_memory().total - HOST_SHARE if capacity is None else capacity
        self._host_has_memory = host_has_memory
        self._holders: list[Ticket] = []
        self._waiters: list[Ticket] = []
        self._clock = itertools.count()
        self._recheck: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._waiters)

    @property
    def promised(self) -> int:
        """Return the memory promised to sandboxes and kept as rooms."""
        return min(self.capacity, self._reservations().all.total)

    @contextmanager
    def enter(self, work: str, principal: str, role: str, claim: Claim) -> Iterator[Ticket]:
        """Queue a claim, and yield its ticket.

        Once the ticket is `admitted`, its memory is promised until the block ends.
        Raises: LaunchRefused, if not even an empty host would do.
        """
        if claim.need > self.capacity:
            raise LaunchRefused(
                f"this work needs {_mib(claim.need)} at once and the host can promise {_mib(self.capacity)}; "
                "lower limits.memory in the policy"
            )
        ticket = Ticket(work, principal, role, claim, next(self._clock))
        try:
            if claim.need:
                self._waiters.append(ticket)
                self._admit()
            else:  # such as a candidate, whose grader holds its memory
                ticket.admitted.set_result(None)
            yield ticket
        finally:
            self._leave(ticket)

    @contextmanager
    def keep(self, work: str, rooms: Mapping[str, int]) -> Iterator[None]:
        """Keep rooms for a piece of work between its sandboxes. This never waits, because they can be lent."""
        ticket = Ticket(work, work, "", Claim(0, keeps=rooms, lasting=True))
        self._holders.append(ticket)
        try:
            yield
        finally:
            self._leave(ticket)

    def amend(self, ticket: Ticket, claim: Claim) -> bool:
        """Change what an admitted ticket holds. False, with nothing changed, if there is no room for that."""
        if claim == ticket.claim:
            return True
        before = ticket.claim
        has_grown = claim.memory > before.memory or any(
            size > before.keeps.get(r, 0) for r, size in claim.keeps.items()
        )
        others = Reservations(self.capacity, (each.claim for each in self._holders if each is not ticket))
        if has_grown and others.verdict(claim) is not Verdict.FITS:
            return False
        ticket.claim = claim
        if ticket not in self._holders:
            self._holders.append(ticket)
        self._admit()
        return True

    def reject(self, matches: Callable[[Ticket], bool], error: Exception) -> None:
        """End the wait of each such ticket with `error`."""
        for ticket in filter(matches, self._still_waiting()):
            ticket.admitted.set_exception(error)

    def has_waiting(self, work: str) -> bool:
        return any(ticket.work == work for ticket in self._waiters)

    def waiting(self) -> list[Waiting]:
        """Return the waiting launches, in the order that they will be served."""
        return list(self._described().values())

    def describe(self, ticket: Ticket) -> Waiting:
        return self._described(only=ticket)[ticket]

    def _described(self, only: Ticket | None = None) -> dict[Ticket, Waiting]:
        if not self._waiters:
            return {}
        reservations = self._reservations()
        verdicts = {ticket: reservations.verdict(ticket.claim) for ticket in self._in_order()}
        free = _mib(max(0, self.capacity - reservations.all.total))
        lasting = [ticket for ticket in self._holders if ticket.claim.lasting]
        obstacles = {
            Verdict.FITS: "it is another's turn"
            if self._host_has_memory()
            else "other programs have the host's memory",
            Verdict.WAITS: f"{free} is free; the rest is promised to {_largest(self._holders)}",
            Verdict.STUCK: f"it cannot start until other work ends: {_largest(lasting)}",
        }
        found = {}
        for place, ticket in enumerate(sorted(verdicts, key=lambda each: verdicts[each] is Verdict.STUCK), 1):
            if only in (None, ticket):
                found[ticket] = Waiting(
                    place=place,
                    work=ticket.work,
                    principal=ticket.principal,
                    role=ticket.role,
                    memory=ticket.claim.memory,
                    seconds=int(time.monotonic() - ticket.since),
                    reason=f"{_needs(ticket.claim)}, and {obstacles[verdicts[ticket]]}",
                    stuck=verdicts[ticket] is Verdict.STUCK,
                )
        return found

    def _reservations(self) -> Reservations:
        return Reservations(self.capacity, (ticket.claim for ticket in self._holders))

    def _leave(self, ticket: Ticket) -> None:
        if ticket in self._waiters:
            self._waiters.remove(ticket)
        elif ticket in self._holders:
            self._holders.remove(ticket)
            turn = next(self._clock)
            for waiter in self._waiters:
                if waiter.line == ticket.line:
                    waiter.turn = turn
            if not self._holders:
                _trim_heap(0)
        self._admit()

    def _still_waiting(self) -> list[Ticket]:
        """Return the waiting tickets, without those that were rejected and are about to leave."""
        return [ticket for ticket in self._waiters if not ticket.admitted.done()]

    def _in_order(self) -> list[Ticket]:
        """Return the waiting tickets: first the line with the fewest sandboxes, and among equals the one served longest
        ago.
        """
        ahead = Counter(ticket.line for ticket in self._holders if not ticket.claim.lasting)
        rank = {}
        for ticket in self._still_waiting():
            rank[ticket] = ahead[ticket.line], ticket.turn
            ahead[ticket.line] += 1
        return sorted(rank, key=rank.__getitem__)

    def _admit(self) -> None:
        if self._recheck:
            self._recheck.cancel()
        if self._waiters and not self._host_has_memory():  # other programs give no notice when they free some
            self._recheck = asyncio.get_running_loop().call_later(RECHECK_SECONDS, self._admit)
            return
        while self._waiters and (ticket := self._next()):
            self._waiters.remove(ticket)
            self._holders.append(ticket)
            ticket.admitted.set_result(None)

    def _next(self) -> Ticket | None:
        """Return the first ticket that fits and takes nothing that one ahead of it is waiting for."""
        reservations = self._reservations()
        passed: dict[tuple[str | None, int, bool], Claim] = {}
        for ticket in self._in_order():
            claim = ticket.claim
            verdict = reservations.verdict(ticket.claim)
            if verdict is Verdict.WAITS:
                passed[claim.room, claim.memory, reservations.borrows(claim)] = claim
            elif verdict is Verdict.FITS and all(_may_pass(claim, other, reservations) for other in passed.values()):
                return ticket
        return None


def _may_pass(claim: Claim, ahead: Claim, reservations: Reservations) -> bool:
    """Return whether `claim` may overtake `ahead`: only into a room kept for it, so that small claims cannot starve a
    large one.
    """
    is_firm = claim.room in reservations.firm.kept and not reservations.firm.growth(claim)
    tally = reservations.firm if is_firm else reservations.all
    if tally.growth(claim) or (not is_firm and reservations.borrows(ahead)):
        return False
    is_for_both = ahead.room == claim.room and ahead.memory <= tally.kept.get(claim.room, 0)
    return not is_for_both


def _needs(claim: Claim) -> str:
    if claim.need == claim.memory:
        return f"it needs {_mib(claim.memory)}"
    return f"it needs {_mib(claim.memory)}, with {_mib(claim.need - claim.memory)} kept for what it waits on"


def _largest(holders: list[Ticket]) -> str:
    """Return the pieces of work that hold the most."""
    sizes: Counter[str] = Counter()
    for ticket in holders:
        sizes[ticket.work] += ticket.claim.need
    names = ", ".join(work for work, _ in sizes.most_common(3))
    return f"{names} and {len(sizes) - 3} more" if len(sizes) > 3 else names
