"""Commits cross the door as packs."""

from appliance import workers
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from appliance.caller import Caller
from appliance.errors import BadInput, Failure
from appliance.repos import rules
from appliance.repos.store import Store


@asynccontextmanager
async def received(caller: Caller, request: web.BaseRequest, store: Store, index: int) -> AsyncIterator[Path]:
    """A folder in quarantine. The body is a pack's index of the size `index`, and then the pack."""
    size = request.content_length or 0
    if not index < size <= rules.MAX_PACK_BYTES:
        raise BadInput(f"a submission is at most {rules.MAX_PACK_BYTES >> 20} MiB; list large files in .gitignore")
    if not caller.ledger.has_room() or not caller.count_requests(size >> 16):
        raise Failure("there is no room for more submissions")
    with store.incoming() as packs:
        for name, left in (("pack-1.idx", index), ("pack-1.pack", size - index)):
            with (packs / name).open("wb") as file:
                while left and (chunk := await request.content.read(min(left, 1 << 20))):
                    left -= file.write(chunk)
        yield packs


async def send(request: web.BaseRequest, store: Store, commit: str, have: str | None) -> web.StreamResponse:
    """The caller may see both commits."""
    response = web.StreamResponse()
    async with workers.stream(store.stream, commit, have, limits=workers.BULK) as pieces:
        async for piece in pieces:
            await response.prepare(request)  # once there is something to send, so that a failure before is reported
            await response.write(piece)
    return response
