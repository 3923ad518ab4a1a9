"""Work that runs in the background: keeping it alive, and ending it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30
RECOVERED_SECONDS = 60
"""A task that has run for this long since it last died counts as healthy again."""
log = logging.getLogger(__name__)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel the tasks and wait for them to end, however they do."""
    cancelled = list(tasks)
    for task in cancelled:
        task.cancel()
    await asyncio.gather(*cancelled, return_exceptions=True)


class Background:
    """Runs tasks that nobody waits for. One that dies is logged and started again."""

    def __init__(self) -> None:
        self.restarts: Counter[str] = Counter()
        """How often each task has been restarted since the supervisor started, by its name."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._deaths: dict[asyncio.Task[Any], tuple[float, str]] = {}

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Run `work` until it returns or the task is cancelled. `name` labels a metric, so it is a constant."""
        task = asyncio.create_task(self._keep_alive(name, work), name=name)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    @property
    def running(self) -> int:
        return len(self._tasks)

    def problems(self) -> list[str]:
        """Describe the tasks that are waiting to restart, or have only just restarted."""
        now = time.monotonic()
        return sorted({problem for restarted, problem in self._deaths.values() if now < restarted + RECOVERED_SECONDS})

    async def close(self) -> None:
        await cancel_all(self._tasks)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._deaths.pop(task, None)

    async def _keep_alive(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        task = asyncio.current_task()
        assert task
        pause = FIRST_PAUSE_SECONDS
        while True:
            started = time.monotonic()
            try:
                await work()
                return
            except (Exception, asyncio.CancelledError) as error:
                if task.cancelling():  # otherwise the cancellation leaked from something that it awaited
                    raise
                if time.monotonic() - started > RECOVERED_SECONDS:
                    pause = FIRST_PAUSE_SECONDS
                log.exception("the task `%s` died, and starts again in %g s", name, pause)
                self.restarts[name] += 1
                problem = f"`{name}` died with {type(error).__name__} and is started again; see the log"
                self._deaths[task] = time.monotonic() + pause, problem
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
