"""A port on loopback where `POST /PLUGIN` goes to that plugin's `receive`. The plugin decides whom to believe."""

import asyncio
import logging
from base64 import b64encode
from collections.abc import Callable

from aiohttp import web

from appliance.door.serving import bytes_of
from appliance.errors import BadInput, Failure
from appliance.network import Listeners
from appliance.swarms.plugins import Plugin

MAX_BODY = 100 << 10
READ_SECONDS = 10
_silent = logging.getLogger(f"{__name__}.protocol")
_silent.disabled = True  # or any sender could write to the supervisor's log


class Hooks:
    def __init__(self, listeners: Listeners, plugin: Callable[[str], Plugin]) -> None:
        self._listeners = listeners
        self._plugin = plugin
        self._runner: web.ServerRunner | None = None
        self.port: int | None = None

    async def open(self, port: int) -> None:
        """Listen on a port, or on any free one for 0. If that fails, the earlier port stays open."""
        runner = web.ServerRunner(
            web.Server(self._serve, access_log=None, logger=_silent, auto_decompress=False), shutdown_timeout=1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            await runner.cleanup()
            raise Failure(f"cannot listen on port {port}: {error.strerror}") from None
        port = runner.addresses[0][1]
        self._listeners.ports.add(port)
        await self.close()
        self._runner = runner
        self.port = port

    async def close(self) -> None:
        runner = self._runner
        port = self.port
        self._runner = None
        self.port = None
        if runner:
            await runner.cleanup()
            self._listeners.ports -= {port}

    async def _serve(self, request: web.BaseRequest) -> web.Response:
        """Pass a webhook to its plugin. The sender learns only a status."""
        if request.method != "POST":
            return web.Response(status=405)
        try:
            body = await asyncio.wait_for(bytes_of(request, MAX_BODY), READ_SECONDS)
        except (BadInput, TimeoutError, ConnectionError, web.RequestPayloadError):
            return web.Response(status=413)
        hook = {
            "headers": {name.lower(): value for name, value in request.headers.items()},
            "body": b64encode(body).decode(),
        }
        try:
            status = await self._plugin(request.path[1:]).ask(op="receive", given=[hook])
        except Failure as failure:
            return web.Response(status=404 if failure.status == 404 else 503)
        return web.Response(status=status if status in (200, 202, 204, 400, 401, 403, 429, 503) else 202)
