"""One door: a Unix socket that belongs to one sandbox, and the services behind it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, cast

from aiohttp import web

from appliance import workers
from appliance.caller import Caller
from appliance.door.environment import FORWARD
from appliance.door.events import DoorDenied
from appliance.egress import mirror
from appliance.egress.proxy import Proxy
from appliance.errors import Failure
from appliance.gateway.admission import MAX_BODY
from appliance.gateway.gateway import Gateway

MAX_CONNECTIONS = 160
MAX_GREETING = 8 << 10

Handler = Callable[[Caller, web.BaseRequest], Awaitable[web.StreamResponse]]
Routes = Mapping[str, Handler]
"""What a driver adds to a door, by `METHOD /path`."""

# aiohttp logs each malformed request, which would let a sandbox write to the supervisor's log.
_silent = logging.getLogger(f"{__name__}.protocol")
_silent.disabled = True
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    gateway: Gateway
    proxy: Proxy
    mirror: mirror.Mirror


class Door:
    def __init__(self, caller: Caller, services: Services, routes: Routes) -> None:
        self.caller = caller
        self._services = services
        self._routes = routes
        self.connections: set[asyncio.Transport] = set()
        self.open = True
        self._http = web.Server(
            self._serve,
            request_factory=self._make_request,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_silent,
        )

    def accept(self) -> asyncio.Protocol:
        return Connection(self)

    def cut(self) -> None:
        self.open = False
        for transport in list(self.connections):
            transport.abort()

    async def close(self) -> None:
        self.cut()
        await self.caller.close()

    def protocol_for(self, start: bytes) -> asyncio.Protocol:
        """Return a stream protocol if the first bytes begin a tunnel, and the HTTP server otherwise."""
        if not start.startswith((b"CONNECT ", f"{FORWARD} ".encode())):
            return self._http()

        def begin(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self.caller.spawn(self._tunnel(reader, writer))

        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), begin)

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError, Failure):
            verb, target, *_ = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r")[0].split(" ")
            if self.caller.count_requests():
                proxy = self._services.proxy
                open_tunnel = proxy.forward if verb == FORWARD else proxy.connect
                await open_tunnel(self.caller, target, reader, writer)

    def _make_request(self, message: Any, payload: Any, protocol: Any, writer: Any, task: Any) -> web.BaseRequest:
        return web.BaseRequest(message, payload, protocol, writer, task, task.get_loop(), client_max_size=MAX_BODY)

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if not self.open or not self.caller.count_requests():
            return web.Response(status=429)
        workers.charge_to(self.caller.principal)
        self.caller.adopt(cast(asyncio.Task[Any], asyncio.current_task()))
        try:
            if request.headers.get("expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return await self._handler_for(request)(self.caller, request)
        except (ConnectionError, web.RequestPayloadError):
            return web.Response(status=400)
        except Exception as error:
            if not self.caller.ledger.has_room():  # the failure is ours, and the caller must not act on it
                self.caller.end("full")
                return web.Response(status=503)
            if isinstance(error, Failure):
                return web.json_response({"error": str(error)}, status=error.status)
            log.exception("a request at the door of %s failed", self.caller.principal)
            return web.json_response({"error": "the appliance failed; see its log"}, status=500)

    def _handler_for(self, request: web.BaseRequest) -> Handler:
        if not request.raw_path.startswith("/"):
            return self._services.proxy.request
        if request.path.startswith(mirror.PREFIX):
            return self._services.mirror.serve
        if request.path.startswith("/v1/"):
            return self._services.gateway.serve
        return self._routes.get(f"{request.method} {request.path}", _unknown)


async def _unknown(caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
    reason = f"this door does not serve {request.method} {request.path[:100]!a}"
    await caller.refuse(DoorDenied(reason=reason))
    return web.json_response({"error": reason}, status=403)


class Connection(asyncio.Protocol):
    """Counts a connection, and hands it to the right protocol once its first line shows which that is."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._start = b""
        self._inner = asyncio.Protocol()
        self._decided = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._door.open and len(self._door.connections) < MAX_CONNECTIONS:
            self._door.connections.add(self._transport)
        else:
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if not self._decided:
            data = self._start = self._start + data
            if b"\n" not in data and len(data) < MAX_GREETING:
                return
            self._decided = True
            self._start = b""
            self._inner = self._door.protocol_for(data)
            self._inner.connection_made(self._transport)
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._door.connections.discard(self._transport)
        self._inner.connection_lost(exc)
