"""What the routes share."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from errno import EACCES, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from appliance.api.accounts import Account
from appliance.api.events import BodiesRead
from appliance.errors import Failure
from appliance.home import Home
from appliance.launch import notices
from appliance.ledger.reader import Reader, snapshot
from appliance.ledger.writer import Fact
from appliance.supervisor import Supervisor
from sandbox.errors import SandboxError

T = TypeVar("T")
BAD_PATH = (EACCES, EISDIR, ELOOP, ENOENT, ENOTDIR)
log = logging.getLogger(__name__)


async def _supervisor(request: Request) -> Supervisor:
    supervisor: Supervisor = request.app.state.supervisor
    return supervisor


async def _account(request: Request) -> Account:
    account: Account = request.state.account
    return account


async def _actor(request: Request) -> str:
    return (await _account(request)).actor


Live = Annotated[Supervisor, Depends(_supervisor)]
Asker = Annotated[Account, Depends(_account)]
Actor = Annotated[str, Depends(_actor)]
Seq = Annotated[int, Query(ge=0, le=1 << 53)]
"""A position in the ledger, or a count."""


async def reading(live: Supervisor, query: Callable[[Reader], T]) -> T:
    """Run a query on a snapshot and in a thread, so that a long one keeps no model call waiting."""

    def read() -> T:
        with snapshot(live.home.ledger) as ledger:
            return query(ledger)

    return await run_in_threadpool(read)


async def note_read(live: Supervisor, actor: str, name: str, run: str | None = None) -> None:
    """Call this before handing over the bodies of the thing with this id. A read that cannot be recorded fails."""
    await live.ledger.append(Fact(BodiesRead(id=f"{name}/bodies"), actor, run))


def last_read(live: Supervisor, actor: str, name: str) -> int | None:
    """Return the event that records this account's last read of the bodies of the thing with this id."""
    query = "SELECT max(seq) FROM events WHERE subject = ? AND CAST(line AS TEXT) ->> 'actor' = ?"
    seq: int | None = live.ledger.value(query, f"{name}/bodies", actor)
    return seq


def explain(error: Exception, home: Home) -> dict[str, Any]:
    """The `error` and `status` to answer with. Only what nobody foresaw is logged."""
    match error:
        case Failure() | SandboxError():
            return {"error": str(error), "status": getattr(error, "status", 503)}
        case OSError(filename=str() | Path() as path) if error.errno == ENAMETOOLONG or (
            error.errno in BAD_PATH and not Path(path).is_relative_to(home.root)
        ):
            return {"error": f"{path}: {error.strerror}", "status": 400}
        case OSError():
            return {"error": str(error), "status": 500}
        case UnicodeEncodeError():
            return {"error": "the request holds text that is not valid Unicode", "status": 400}
        case ValueError() if "embedded null" in str(error):
            return {"error": "a name or path holds a NUL character", "status": 400}
    log.error("a request failed", exc_info=error)
    return {"error": f"the appliance failed with {error!r}; see its log", "status": 500}


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"


class Progress:
    """What a long job tells its client on the way."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self.caught_up = asyncio.Event()

    def __call__(self, text: str) -> None:
        self.queue.put_nowait({"progress": text})

    async def send(self, message: dict[str, Any]) -> None:
        """Waits for a slow client, rather than keep what it has not read."""
        self.caught_up.clear()
        self.queue.put_nowait(message)
        await self.caught_up.wait()


def as_job(supervisor: Supervisor, work: Callable[[Progress], Awaitable[Any]]) -> Lines:
    """Lines of `progress`, and then one `result` or `error`. If the client hangs up, the work is cancelled."""
    progress = Progress()

    async def attempt() -> None:
        ending: dict[str, Any] = {"error": "the supervisor is stopping", "status": 503}
        try:
            with notices.sent_to(progress):
                ending = {"result": await work(progress)}
        except Exception as error:
            ending = explain(error, supervisor.home)
        finally:
            progress.queue.put_nowait(ending)

    async def lines() -> AsyncIterator[str]:
        supervisor.jobs.add(job := asyncio.create_task(attempt()))
        job.add_done_callback(supervisor.jobs.discard)
        try:
            while True:
                message = await progress.queue.get()
                yield json.dumps(message) + "\n"
                if "result" in message or "error" in message:
                    return
                if progress.queue.empty():
                    progress.caught_up.set()
        finally:
            job.cancel()

    return Lines(lines())
