"""Commits cross the door as packs."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from aiohttp import web

from appliance import workers
from appliance.caller import Caller
from appliance.errors import BadInput, Failure
from appliance.repos import rules
from appliance.repos.store import Store


@asynccontextmanager
async def received(caller: Caller, request: web.BaseRequest, store: Store, index: int) -> AsyncIterator[Path]:
    """Save the pack, and yield its folder in quarantine.

    The body is a pack's index of the size `index`, and then the pack.
    """
    size = request.content_length or 0
    if not index < size <= rules.MAX_PACK_BYTES:
        raise BadInput(f"a submission is at most {rules.MAX_PACK_BYTES >> 20} MiB; list large files in .gitignore")
    if not caller.ledger.has_room() or not caller.count_requests(size >> 16):
        raise Failure("there is no room for more submissions")
    if size > caller.grant.envelope.limits.disk:
        raise BadInput("the submission is larger than your limit on disk")
    with store.incoming() as packs:
        for name, left in (("pack-1.idx", index), ("pack-1.pack", size - index)):
            with (packs / name).open("wb") as file:
                while left and (chunk := await request.content.read(min(left, 1 << 20))):
                    left -= file.write(chunk)
        yield packs


async def accept(caller: Caller, store: Store, packs: Path, commit: str, base: str | None) -> None:
    """Check the commit and store it. What that adds counts towards the caller's limit on disk."""
    added = await workers.run(store.receive, packs, commit, base, caller.room_on_disk, limits=workers.BULK)
    caller.charge_disk(added)


async def send(request: web.BaseRequest, store: Store, commit: str, have: str | None) -> web.StreamResponse:
    """Stream the pack of `commit` beyond `have`. The caller must be allowed to see both."""
    return await relay(request, workers.stream(store.stream, commit, have, limits=workers.BULK))


async def relay(request: web.BaseRequest, job: AbstractAsyncContextManager[AsyncIterator[bytes]]) -> web.StreamResponse:
    """Answer with what a worker streams."""
    response = web.StreamResponse()
    async with job as pieces:
        async for piece in pieces:
            await response.prepare(request)  # once there is something to send, so that a failure before is reported
            await response.write(piece)
    return response
