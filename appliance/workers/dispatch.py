"""Gives each job a slot and a worker."""

import asyncio
import inspect
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from pydantic import TypeAdapter

from appliance.workers import serving, wire
from appliance.workers.confinement import ORDINARY, Folders, Limits
from appliance.workers.processes import Parent, Worker, is_open
from appliance.workers.shares import Shares, work_of
from appliance.workers.wire import Kind, TooCostly

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

COMMON_SLOTS = min(max(4, len(os.sched_getaffinity(0))), 16)
SPARE_SLOTS = 4
MAX_IDLE = 4
IDLE_SECONDS = 300
LONG_JOB_SECONDS = 0.3

_payer = ContextVar("payer", default="appliance")


def charge_to(payer: str) -> None:
    """Charge this principal or account with the jobs of the current task, and of the tasks that it starts."""
    _payer.set(payer)


@dataclass(frozen=True)
class Idle:
    """An idle worker. It only ever serves one piece of work, so nothing that it has seen can reach another."""

    work: str
    stamp: list[int]
    expiry: asyncio.TimerHandle


class Pool:
    def __init__(self) -> None:
        self.shares = Shares(COMMON_SLOTS, SPARE_SLOTS)
        self._folders: Folders | None = None
        self._modules: list[str] = []
        self._parent: Parent | None = None
        self._next: tuple[socket.socket, list[int]] | None = None
        """A worker that was forked ahead of need, and the stamp of its folders."""
        self._idle: dict[Worker, Idle] = {}

    def start(self, folders: Folders, modules: Iterable[str] = ()) -> None:
        """Confine workers to `folders`, and import `modules` ahead of the first job."""
        self.close()
        self._folders = folders
        self._modules = list(modules)
        self._running_parent()

    def close(self) -> None:
        for worker in list(self._idle):
            self._retire(worker)
        self._close_parent()
        self._folders = None

    async def run(self, function: Callable[[*Arguments], T], *arguments: *Arguments, limits: Limits = ORDINARY) -> T:
        """Raises: the function's Failure or OSError; TooCostly past the limits; WorkerError for anything else."""
        expected = wire.result_type(_plain(function), False)
        job = wire.pickled((serving.RUN, limits, function, arguments))
        async with self.shares.slot(_payer.get()), self._worker(function.__module__) as worker:
            kind, answer = await _ask(worker, job, expected, limits)
        if kind == Kind.ERROR:
            raise answer.exception()
        result: T = answer
        return result

    def stream(
        self, function: Callable[[*Arguments], Iterator[T]], *arguments: *Arguments, limits: Limits = ORDINARY
    ) -> AbstractAsyncContextManager[AsyncGenerator[T, None]]:
        """Run a generator, for `async with`. Each item is made on demand, so a slow reader holds no slot."""
        job = wire.pickled((serving.OPEN, limits, function, arguments))
        return aclosing(self._items(function, job, limits))

    async def _items(self, function: Callable[..., Any], job: list[bytes], limits: Limits) -> AsyncGenerator[Any, None]:
        expected = wire.result_type(_plain(function), True)
        payer = _payer.get()
        async with AsyncExitStack() as stack:
            async with self.shares.slot(payer):
                worker = await stack.enter_async_context(self._worker(function.__module__))
                kind, answer = await _ask(worker, job, expected, limits)
            while kind == Kind.VALUE:
                yield answer
                async with self.shares.slot(payer):
                    kind, answer = await _ask(worker, wire.pickled((serving.NEXT, None, None, ())), expected, limits)
        if kind == Kind.ERROR:
            raise answer.exception()

    @asynccontextmanager
    async def _worker(self, module: str) -> AsyncIterator[Worker]:
        work = work_of(_payer.get())
        stamp = self._folders.stamp() if self._folders else []
        worker = self._take_idle(work, stamp) or await Worker.on(self._new_channel(module, stamp))
        try:
            yield worker
        except BaseException:
            await worker.end()
            raise
        if not worker.is_reusable:
            worker.close()
            return
        expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, worker)
        self._idle[worker] = Idle(work, stamp, expiry)
        if len(self._idle) > MAX_IDLE:
            self._retire(next(iter(self._idle)))

    def _new_channel(self, module: str, stamp: list[int]) -> socket.socket:
        parent = self._running_parent()
        if self._next and self._next[1] == stamp and module in parent.modules and is_open(self._next[0]):
            channel = self._next[0]
        else:
            self._drop_next()
            channel = parent.fork(module)
        self._next = parent.fork(module), stamp
        return channel

    def _drop_next(self) -> None:
        if self._next:
            self._next[0].close()
        self._next = None

    def _close_parent(self) -> None:
        self._drop_next()
        if self._parent:
            self._parent.close()
        self._parent = None

    def _take_idle(self, work: str, stamp: list[int]) -> Worker | None:
        for worker, idle in reversed(self._idle.items()):
            if idle.work == work and idle.stamp == stamp and worker.is_alive:
                self._idle.pop(worker).expiry.cancel()
                return worker
        return None

    def _retire(self, worker: Worker) -> None:
        self._idle.pop(worker).expiry.cancel()
        worker.close()

    def _running_parent(self) -> Parent:
        if self._parent and self._parent.process.poll() is not None:
            self._close_parent()
        if not self._parent:
            self._parent = Parent(self._folders)
            for module in self._modules:
                self._parent.load(module)
        return self._parent


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.__func__ if inspect.ismethod(function) else function


async def _ask(worker: Worker, job: list[bytes], expected: TypeAdapter[Any], limits: Limits) -> tuple[Kind, Any]:
    lowering = asyncio.get_running_loop().call_later(LONG_JOB_SECONDS, worker.lower_priority)
    try:
        async with asyncio.timeout(limits.deadline):
            return await worker.ask(job, expected)
    except TimeoutError:
        raise TooCostly(f"it did not end within {limits.deadline:.0f} s") from None
    finally:
        lowering.cancel()
