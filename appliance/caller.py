"""Who is at a door. The socket that a request arrives on decides this; nothing in the request does."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from appliance.ids import new_id
from appliance.ledger.events import Event
from appliance.ledger.writer import Blobs, Fact, Ledger
from appliance.policy.decide import Grant
from sandbox.space import Space

T = TypeVar("T")
MAX_KINDS_OF_REFUSAL = 64


class DoorEvent(Event):
    """A base for what a sandbox causes at its door. `Caller.record` fills in these fields."""

    sandbox: str = ""
    turn: str | None = None


class Refusal(DoorEvent):
    """A base for a request that was refused `count` times. `Caller.refuse` fills in that and the id."""

    id: str = ""
    count: int = 1
    reason: str

    def generalized(self, reason: str) -> Self:
        """Return a refusal of the same type with only this reason, and no details."""
        return type(self)(reason=reason)


@dataclass(eq=False)
class Caller:
    ledger: Ledger
    principal: str
    grant: Grant
    sandbox: str
    end: Callable[[str], None]
    """Ends the caller's sandbox, with a cause."""
    run: str | None = None
    turn: str | None = None
    requests: int = 0
    held_bytes: int = 0
    """Request bodies that are in the supervisor's memory on this caller's account."""
    calls_left: int | None = None
    """The model calls that this turn may still make. Below zero once one was refused for the cap."""
    space: Space | None = None
    """The sandbox's limit on disk, if it has a volume."""
    has_called: bool = False
    out_of_budget: str | None = None
    cut_off_by_budget: str | None = None
    """Set if the last answer was cut off because its output cap was lowered to fit a budget: the reason."""
    lookups: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(3))
    """The caller's share of the threads that resolve names and fetch packages."""
    _tasks: set[asyncio.Future[Any]] = field(default_factory=set)
    _conditions: dict[asyncio.Task[Any], Callable[[Grant], bool]] = field(default_factory=dict)
    _refused: Counter[Refusal] = field(default_factory=Counter)
    _recorded: Counter[Refusal] = field(default_factory=Counter)

    @property
    def is_calling_a_model(self) -> bool:
        return self.held_bytes > 0

    def record(self, event: DoorEvent, blobs: Blobs | None = None) -> asyncio.Future[None]:
        event = event.model_copy(update={"sandbox": self.sandbox, "turn": self.turn})
        return self.ledger.append(Fact(event, self.principal, self.run, blobs or {}))

    def count_requests(self, count: int = 1) -> bool:
        """Count requests. Past the envelope's limit, end the sandbox and return False."""
        self.requests += count
        if self.requests > self.grant.envelope.limits.requests:
            self.end("requests")
            return False
        return True

    @property
    def room_on_disk(self) -> int | None:
        """Return how many more bytes the host may store for the caller."""
        return self.space.room if self.space else None

    def charge_disk(self, size: int) -> None:
        if self.space:
            self.space.stored += size

    async def refuse(self, refusal: Refusal) -> None:
        """Record a refusal. Repeats are recorded as counts, each time their number doubles and at the end."""
        if refusal not in self._refused and len(self._refused) >= MAX_KINDS_OF_REFUSAL:
            refusal = refusal.generalized("one of too many different refusals to list")
        self._refused[refusal] += 1
        if self._refused[refusal] >= 2 * self._recorded[refusal]:
            await self._record_refusals(refusal)

    @property
    def refusals(self) -> list[str]:
        return [refusal.reason for refusal in self._refused]

    def _record_refusals(self, refusal: Refusal) -> asyncio.Future[None]:
        count = self._refused[refusal] - self._recorded[refusal]
        self._recorded[refusal] = self._refused[refusal]
        name = new_id(refusal.TYPE.partition(".")[0])
        return self.record(refusal.model_copy(update={"id": name, "count": count}))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run something on the caller's behalf, for no longer than its door is open."""
        task = asyncio.create_task(work)
        self.adopt(task)
        return task

    def adopt(self, task: asyncio.Future[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @contextmanager
    def only_while(self, allowed: Callable[[Grant], bool]) -> Iterator[None]:
        """Cut the current task off if the policy narrows so that it is no longer `allowed`."""
        task = asyncio.current_task()
        assert task
        self._conditions[task] = allowed
        if not allowed(self.grant):
            task.cancel()
        try:
            yield
        finally:
            del self._conditions[task]

    def narrow(self, grant: Grant) -> None:
        self.grant = grant
        for task, allowed in self._conditions.items():
            if not allowed(grant):
                task.cancel()

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        await asyncio.gather(*map(self._record_refusals, self._refused - self._recorded))
