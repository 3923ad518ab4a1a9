"""Who is at a door. The socket that a request arrives on decides this; nothing in the request does."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from appliance.ids import new_id
from appliance.ledger.writer import Blobs, Fact, Ledger
from appliance.policy.decide import Grant
from sandbox.space import Space

T = TypeVar("T")
MAX_KINDS_OF_REFUSAL = 64

Refusal = tuple[str, tuple[tuple[str, Any], ...]]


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
    """Of this turn's cap on model calls. Below zero once one was refused for it."""
    space: Space | None = None
    """Its limit on disk, if it has a volume."""
    has_called: bool = False
    out_of_budget: str | None = None
    cut_off_by_budget: str | None = None
    """Why, if its last answer ended at a cap on output that was lowered to fit a budget."""
    lookups: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(3))
    """Its share of the threads that resolve names and fetch packages."""
    _tasks: set[asyncio.Future[Any]] = field(default_factory=set)
    _conditions: dict[asyncio.Task[Any], Callable[[Grant], bool]] = field(default_factory=dict)
    _refused: Counter[Refusal] = field(default_factory=Counter)
    _recorded: Counter[Refusal] = field(default_factory=Counter)

    def record(self, kind: str, data: Mapping[str, Any], blobs: Blobs | None = None) -> asyncio.Future[None]:
        origin = {"sandbox": self.sandbox, "turn": self.turn}
        return self.ledger.append(Fact(kind, self.principal, {**data, **origin}, self.run, blobs or {}))

    def count_requests(self, count: int = 1) -> bool:
        """False, with the sandbox ended, once it has made more than its envelope allows."""
        self.requests += count
        if self.requests > self.grant.envelope.limits.requests:
            self.end("requests")
            return False
        return True

    @property
    def room_on_disk(self) -> int | None:
        """How many more bytes the host may store for it."""
        return self.space.room if self.space else None

    def charge_disk(self, size: int) -> None:
        if self.space:
            self.space.stored += size

    async def refuse(self, kind: str, **data: Any) -> None:
        """Record a refusal. Repeats are recorded as counts, each time their number doubles and at the end."""
        refusal = (kind, tuple(data.items()))
        if refusal not in self._refused and len(self._refused) >= MAX_KINDS_OF_REFUSAL:
            blank = {name: value if name == "status" else None for name, value in data.items()}
            refusal = (kind, tuple((blank | {"reason": "one of too many different refusals to list"}).items()))
        self._refused[refusal] += 1
        if self._refused[refusal] >= 2 * self._recorded[refusal]:
            await self._record_refusals(refusal)

    @property
    def refusals(self) -> list[str]:
        return [dict(data)["reason"] for _, data in self._refused]

    def _record_refusals(self, refusal: Refusal) -> asyncio.Future[None]:
        count, self._recorded[refusal] = (self._refused[refusal] - self._recorded[refusal], self._refused[refusal])
        kind, data = refusal
        return self.record(kind, {"id": new_id(kind.partition(".")[0]), **dict(data), "count": count})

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
