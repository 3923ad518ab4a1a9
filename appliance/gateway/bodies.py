"""Request bodies: how many may be in memory, and where they are parsed."""

import asyncio
import io
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, TypeVar

from aiohttp import web

from appliance import workers
from appliance.caller import Caller
from appliance.gateway import admission
from appliance.gateway.admission import MAX_BODY, Refused, Request
from appliance.gateway.dialects import Dialect
from appliance.ledger import blobs

T = TypeVar("T")

LARGE_BODY = 256 << 10
"""A larger body is parsed in a worker, and waits for room in memory."""
ROOM_FOR_ONE = MAX_BODY
ROOM_FOR_ALL = 3 * MAX_BODY
READ_SECONDS = 60
TOO_LARGE = f"the request is larger than {MAX_BODY >> 20} MiB"


class Room:
    """The bytes of large bodies that are in memory."""

    def __init__(self) -> None:
        self._held: Counter[Caller] = Counter()
        self._freed = asyncio.Event()

    async def take(self, caller: Caller, size: int) -> Callable[[], None]:
        """Return a function that gives the room back, and does nothing if it is called again."""
        if size <= LARGE_BODY:
            return lambda: None
        while self._held[caller] + size > ROOM_FOR_ONE or self._held.total() + size > ROOM_FOR_ALL:
            await self._freed.wait()
        self._held[caller] += size

        def give_back() -> None:
            nonlocal size
            self._held -= Counter({caller: size})
            size = 0
            self._freed.set()
            self._freed.clear()

        return give_back


def announced_size(client: web.BaseRequest) -> int:
    """Return the most that the body can be. Raises: Refused."""
    if client.headers.get("content-encoding", "identity") != "identity":
        raise Refused(400, "the request must not be compressed or encoded")
    size = MAX_BODY if client.content_length is None else client.content_length
    if size > MAX_BODY:
        raise Refused(413, TOO_LARGE)
    return size


async def read(client: web.BaseRequest) -> bytes:
    """Read the body. aiohttp's own `read` would keep a copy for as long as the call lasts. Raises: Refused."""
    if client.content.is_eof() and client.content.total_bytes <= LARGE_BODY:
        return client.content.read_nowait()
    body = io.BytesIO()
    try:
        async with asyncio.timeout(READ_SECONDS):  # others may be waiting for its room
            while chunk := await client.content.readany():
                body.write(chunk)
                if body.tell() > MAX_BODY:
                    raise Refused(413, TOO_LARGE)
    except TimeoutError:
        raise Refused(408, f"the request did not arrive within {READ_SECONDS} seconds") from None
    return body.getvalue()


async def in_pieces(body: bytes, when_sent: Callable[[], None]) -> AsyncIterator[bytes]:
    """Yield the body in pieces. Given a whole body, aiohttp would copy it, and keep it until the answer has ended."""
    for start in range(0, len(body), LARGE_BODY):
        yield body[start : start + LARGE_BODY]
    when_sent()


async def inspect(dialect: Dialect, raw: bytes, *, with_prefixes: bool) -> Request:
    """Raises: Refused."""
    if len(raw) <= LARGE_BODY:
        return admission.inspect(dialect, raw, with_prefixes)
    return await _in_worker(_inspect, dialect, raw, with_prefixes)


async def amend(request: Request, raw: bytes, cap: int | None) -> bytes:
    """Raises: Refused."""
    if cap is None and not request.must_ask_for_usage:
        return raw
    if len(raw) <= LARGE_BODY or request.can_append:
        return admission.amend(request, raw, cap)
    return await _in_worker(_amend, request, raw, cap)


class Refusal(NamedTuple):
    """A `Refused` on its way back from a worker, which returns only data."""

    status: int
    reason: str
    model: str | None


async def _in_worker(job: Callable[..., T | Refusal], *arguments: object) -> T:
    try:
        result = await workers.run(job, *arguments, limits=workers.QUICK)
    except workers.TooCostly as error:
        raise Refused(413, f"the request is too costly to check: {error}") from None
    if isinstance(result, Refusal):
        raise Refused(*result)
    return result


def _inspect(dialect: Dialect, raw: bytes, with_prefixes: bool) -> Request | Refusal:
    try:
        return admission.inspect(dialect, raw, with_prefixes)
    except Refused as refused:
        return Refusal(refused.status, str(refused), refused.model)


def _amend(request: Request, raw: bytes, cap: int | None) -> bytes | Refusal:
    try:
        return admission.amend(request, raw, cap)
    except Refused as refused:
        return Refusal(refused.status, str(refused), refused.model)


async def digest(body: bytes) -> str:
    """Return its SHA-256, from a worker if it is large."""
    return blobs.sha256(body) if len(body) <= blobs.QUICK_BYTES else await workers.run(blobs.sha256, body)
