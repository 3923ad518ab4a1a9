"""What one request may cost the supervisor."""

import asyncio
import re

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from appliance.errors import BadInput
from appliance.workers import jsontext

MAX_BODY = 8 << 20
MAX_DROPPED = 128 << 20
MAX_VALUES = 250_000
WATCH_AFTER_SECONDS = 0.1
STDIN = re.compile(r"/v1/exec/[^/]+/stdin")
"""The one path whose body is passed on as it comes, and so needs no limit."""


def has_body(scope: Scope) -> bool:
    headers = dict(scope.get("headers", ()))
    return b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"


class Bounds:
    """Refuses a large body, and cancels a read whose client hangs up before the answer begins."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET" and not has_body(scope):
            await self._until_hung_up(scope, receive, send)
        elif scope["method"] == "PUT" and STDIN.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
        else:
            await self._with_checked_body(scope, receive, send)

    async def _with_checked_body(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _read(Request(scope, receive))
        except BadInput as refusal:
            return await JSONResponse({"error": str(refusal)}, refusal.status)(scope, receive, send)
        except ClientDisconnect:
            return None
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    async def _until_hung_up(self, scope: Scope, receive: Receive, send: Send) -> None:
        watchers: list[asyncio.Task[None]] = []
        cutoff = asyncio.timeout(None)

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            cutoff.reschedule(0)

        def stop_watching() -> None:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()

        async def answer(message: Message) -> None:
            stop_watching()
            await send(message)

        timer = asyncio.get_running_loop().call_later(
            WATCH_AFTER_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
        )
        try:
            async with cutoff:
                await self._app(scope, receive, answer)
        except TimeoutError:
            if not cutoff.expired():
                raise
        finally:
            stop_watching()


async def _read(request: Request) -> bytes:
    body = bytearray()
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size <= MAX_BODY:  # the rest is dropped as it comes, since a client hears nothing until it has sent all
            body += chunk
        elif size > MAX_DROPPED:
            break
    if size > MAX_BODY:
        raise BadInput(f"the request is larger than the limit of {MAX_BODY >> 20} MiB")
    await jsontext.check(bytes(body), MAX_VALUES)
    return bytes(body)
