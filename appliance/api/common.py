"""What the routes share."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from errno import EACCES, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from appliance.api.accounts import Account
from appliance.api.events import BodiesRead
from appliance.api.responses import ErrorLine, Lines, ProgressLine, ResultLine
from appliance.errors import Failure
from appliance.home import Home
from appliance.launch import notices
from appliance.ledger.reader import Reader, Row, snapshot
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


async def encoded_rows(live: Supervisor, query: Callable[[Reader], list[Row]]) -> Response:
    """Answer with a list that may be long. Its rows are encoded in the query's thread, with no model made for each."""
    content = await reading(live, lambda ledger: to_json(query(ledger)))
    return Response(content, media_type="application/json")


async def note_read(live: Supervisor, actor: str, name: str, run: str | None = None) -> None:
    """Call this before handing over the bodies of the thing with this id. A read that cannot be recorded fails."""
    await live.ledger.append(Fact(BodiesRead(id=f"{name}/bodies"), actor, run))


def explain(error: Exception, home: Home) -> ErrorLine:
    """Return the message and status to answer a failure with. Only what nobody foresaw is logged."""
    match error:
        case Failure() | SandboxError():
            return ErrorLine(error=str(error), status=getattr(error, "status", 503))
        case OSError(filename=str() | Path() as path) if error.errno == ENAMETOOLONG or (
            error.errno in BAD_PATH and not Path(path).is_relative_to(home.root)
        ):
            return ErrorLine(error=f"{path}: {error.strerror}", status=400)
        case OSError():
            return ErrorLine(error=str(error), status=500)
        case UnicodeEncodeError():
            return ErrorLine(error="the request holds text that is not valid Unicode", status=400)
        case ValueError() if "embedded null" in str(error):
            return ErrorLine(error="a name or path holds a NUL character", status=400)
    log.error("a request failed", exc_info=error)
    return ErrorLine(error=f"the appliance failed with {error!r}; see its log", status=500)


def encode_line(line: BaseModel) -> bytes:
    """Encode with the standard library, because pydantic refuses a file name that is not UTF-8."""
    return json.dumps(line.model_dump(by_alias=True)).encode() + b"\n"


class Progress:
    """What a long job tells its client on the way."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[BaseModel] = asyncio.Queue()
        self.caught_up = asyncio.Event()

    def __call__(self, text: str) -> None:
        self.queue.put_nowait(ProgressLine(progress=text))

    async def send(self, message: BaseModel) -> None:
        """Send a line and wait for a slow client, rather than keep what it has not read."""
        self.caught_up.clear()
        self.queue.put_nowait(message)
        await self.caught_up.wait()


def as_job(supervisor: Supervisor, work: Callable[[Progress], Awaitable[Any]]) -> Lines:
    """Send lines of `progress`, and then one `result` or `error`. If the client hangs up, the work is cancelled."""
    progress = Progress()

    async def attempt() -> None:
        ending: BaseModel = ErrorLine(error="the supervisor is stopping", status=503)
        try:
            with notices.sent_to(progress):
                ending = ResultLine(result=await work(progress))
        except Exception as error:
            ending = explain(error, supervisor.home)
        finally:
            progress.queue.put_nowait(ending)

    async def lines() -> AsyncIterator[bytes]:
        job = asyncio.create_task(attempt())
        supervisor.jobs.add(job)
        job.add_done_callback(supervisor.jobs.discard)
        try:
            while True:
                message = await progress.queue.get()
                yield encode_line(message)
                if isinstance(message, ResultLine | ErrorLine):
                    return
                if progress.queue.empty():
                    progress.caught_up.set()
        finally:
            job.cancel()

    return Lines(lines())
