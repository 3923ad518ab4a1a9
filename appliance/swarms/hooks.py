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

MAX_BODY, READ_SECONDS = 100 << 10, 10
_silent = logging.getLogger(f"{__name__}.protocol")
_silent.disabled = True  # or any sender could write to the supervisor's log


class Hooks:
    def __init__(self, listeners: Listeners, plugin: Callable[[str], Plugin]) -> None:
        self._listeners, self._plugin = listeners, plugin
        self._runner: web.ServerRunner | None = None
        self.port: int | None = None

    async def open(self, port: int) -> None:
        """0 takes any free port. If it cannot be had, the one before stays open."""
        runner = web.ServerRunner(
            web.Server(self._serve, access_log=None, logger=_silent, auto_decompress=False), shutdown_timeout=1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            await runner.cleanup()
            raise Failure(f"cannot listen on port {port}: {error.strerror}") from None
        self._listeners.ports.add(port := runner.addresses[0][1])
        await self.close()
        self._runner, self.port = runner, port

    async def close(self) -> None:
        runner, port, self._runner, self.port = self._runner, self.port, None, None
        if runner:
            await runner.cleanup()
            self._listeners.ports -= {port}

    async def _serve(self, request: web.BaseRequest) -> web.Response:
        """A stranger learns a status, and nothing else."""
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
