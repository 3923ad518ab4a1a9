"""Whether the host's memory can be promised to a launch. Nothing here waits or touches the system.

Some sandboxes wait on others: an agent on its grader, a workflow's script on its children. Such a sandbox *keeps a
room*: memory that is promised to those others, whether they are running or not. A room has a name. All who keep it
share it, and it is as large as the most that any of them needs, so ten runs keep one room for grading and not ten.

A *lasting* claim, such as a script or a plugin, may stay for ever. Any other is *transient*: it ends by itself, given
the rooms that it keeps. Three rules rule out deadlock.

1. A room that a transient claim keeps is never given to anything else. So every transient claim ends.
2. A lasting claim is admitted only if each lasting claim could still have its rooms once the transient ones ended.
3. A room that only lasting claims keep is lent, to a transient claim that could otherwise never start.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto


@dataclass(frozen=True)
class Claim:
    memory: int
    room: str | None = None
    """The room that it is meant for. If that is full or nobody keeps it, it takes memory that is free."""
    keeps: Mapping[str, int] = field(default_factory=dict)
    """The size of each room that it keeps."""
    lasting: bool = False

    @property
    def need(self) -> int:
        return self.memory + sum(self.keeps.values())


class Verdict(Enum):
    FITS = auto()
    WAITS = auto()
    """The claim will fit once transient claims have ended."""
    STUCK = auto()
    """The claim will not fit until a lasting claim ends."""


class Tally:
    """The memory that some claims take together, with the rooms that they keep."""

    def __init__(self, claims: Iterable[Claim], *, lending: bool) -> None:
        """With `lending`, rooms that lasting claims keep count as free."""
        self._lending = lending
        self.total = 0
        self.kept: dict[str | None, int] = {}
        self._used: Counter[str | None] = Counter()
        for claim in claims:
            self.total += self.growth(claim)
            self._used[claim.room] += claim.memory
            for room, size in self._keeps(claim).items():
                self.kept[room] = max(size, self.kept.get(room, 0))

    def growth(self, claim: Claim) -> int:
        """Return what the claim would add to the total."""
        keeps: dict[str | None, int] = {claim.room: 0}
        keeps.update(self._keeps(claim).items())
        added = 0
        for room, size in keeps.items():
            kept = self.kept.get(room, 0)
            used = self._used[room]
            would_use = used + claim.memory if room == claim.room else used
            added += max(kept, size, would_use) - max(kept, used)
        return added

    def with_(self, claim: Claim) -> int:
        return self.total + self.growth(claim)

    def _keeps(self, claim: Claim) -> Mapping[str, int]:
        return {} if claim.lasting and self._lending else claim.keeps


class Reservations:
    """The claims that have been admitted, and what that leaves for another."""

    def __init__(self, capacity: int, claims: Iterable[Claim]) -> None:
        admitted = list(claims)
        self._capacity = capacity
        self._lasting = [claim for claim in admitted if claim.lasting]
        self.all = Tally(admitted, lending=False)
        self.firm = Tally(admitted, lending=True)
        """The claims with the rooms that cannot be lent. Their total never exceeds the capacity."""
        self._lasting_with_rooms = Tally(self._lasting, lending=False)
        self._lasting_alone = Tally(self._lasting, lending=True)

    def verdict(self, claim: Claim) -> Verdict:
        if self._lasting_alone.with_(claim) > self._capacity or (claim.lasting and not self._is_safe(claim)):
            return Verdict.STUCK
        if self.firm.with_(claim) > self._capacity:
            return Verdict.WAITS
        if self.borrows(claim) or self.all.with_(claim) <= self._capacity:
            return Verdict.FITS
        return Verdict.WAITS if self.all.growth(claim) else Verdict.FITS

    def borrows(self, claim: Claim) -> bool:
        """Return whether the claim could never fit beside the lasting claims and their rooms."""
        return self._lasting_with_rooms.with_(claim) > self._capacity

    def _is_safe(self, newcomer: Claim) -> bool:
        """Return whether admitting a lasting claim keeps rule 2. A claim that already lacks its rooms loses nothing."""
        after = Tally([*self._lasting, newcomer], lending=True)
        if after.with_(Claim(0, keeps=newcomer.keeps)) > self._capacity:
            return False
        rooms = [Claim(0, keeps=each.keeps) for each in self._lasting]
        return not any(self._lasting_alone.with_(each) <= self._capacity < after.with_(each) for each in rooms)
