"""What one request may cost the supervisor."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 8 << 20
WATCH_AFTER_SECONDS = 0.1


class TooLarge(HTTPException):
    """FastAPI would hide any other kind of error that is raised while it reads a body."""

    def __init__(self) -> None:
        super().__init__(413, f"the request is larger than the limit of {MAX_BODY >> 20} MiB")


class Bounds:
    """Refuses a large body, and cancels a read whose client hangs up before the answer begins."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET":
            await self._until_hung_up(scope, receive, send)
        elif scope["path"].startswith("/v1/exec/") and scope["path"].endswith("/stdin"):  # it is passed on, not held
            await self._app(scope, receive, send)
        else:
            await self._app(scope, _limited(receive), send)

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


def _limited(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY:
            raise TooLarge
        return message

    return counted
