"""One admitted call's trip to its provider and back."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web

from appliance import workers
from appliance.errors import Failure
from appliance.gateway.bodies import LARGE_BODY
from appliance.gateway.dialects import RESPONSE_HEADERS, Dialect
from appliance.gateway.providers import Key
from appliance.gateway.usage import Meter, skim

MAX_ANSWER = 128 << 20
AT_CAP = re.compile(rb'"(?:stop_|finish_)?reason": ?"(?:max_tokens|max_output_tokens|length)"')
MIN_SCRUBBED_KEY = 12
"""A shorter key is a placeholder for a local server, and may well occur in an honest answer."""


def error_response(dialect: Dialect, status: int, message: str) -> web.Response:
    headers = {}
    if status == 429:
        headers = {"retry-after": "5"}
    elif status < 500:  # without these, some harnesses retry a refusal for minutes
        headers = {"x-should-retry": "false", "retry-after-ms": "0"}
    return web.json_response(dialect.error(status, message), status=status, headers=headers)


async def _skim(data: bytes, *, is_event: bool) -> dict[str, Any]:
    """Extract the metered fields in a worker.

    An unreadable answer gives none, and is charged the most it could cost.
    """
    try:
        return await workers.run(skim, data, is_event, limits=workers.QUICK)
    except Failure:
        return {}


class Exchange:
    def __init__(self, dialect: Dialect, key: Key, *, hide_usage: bool) -> None:
        """`hide_usage` is set if we asked for a stream's usage and the client did not."""
        self._dialect = dialect
        self._key = key
        self._hide_usage = hide_usage
        self.meter = Meter(dialect)
        self.status: int | None = None
        self.received: list[bytes] = []
        self._size = 0
        self.problem: str | None = None
        self.billable = True
        self.on_reaching_cap: Callable[[], None] | None = None
        """Called before the client can see that the answer stopped at its cap on output."""
        self._has_client = True

    async def relay(self, client: web.BaseRequest, call: "aiohttp.client._RequestContextManager") -> web.StreamResponse:
        try:
            async with call as answer:
                self.status = answer.status
                self.billable = answer.status < 300
                headers = {
                    name: self._scrub(answer.headers[name].encode(errors="replace")).decode()
                    for name in RESPONSE_HEADERS
                    if name in answer.headers
                }
                if answer.status == 200 and answer.content_type == "text/event-stream":
                    return await self._stream(client, answer, web.StreamResponse(headers=headers))
                return web.Response(status=answer.status, headers=headers, body=await self._whole(answer))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            self.billable &= not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            self.status = 502
            self.problem = f"the provider did not answer ({type(error).__name__})"
            return error_response(self._dialect, 502, self.problem)

    def _receive(self, parts: list[bytes]) -> None:
        self.received += parts
        if self.on_reaching_cap and any(map(AT_CAP.search, parts)):
            self.on_reaching_cap()

    def _scrub(self, data: bytes) -> bytes:
        return self._key.scrub(data) if not self.billable or len(self._key.secret) >= MIN_SCRUBBED_KEY else data

    async def _whole(self, answer: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in answer.content.iter_any():
            body += chunk
            if len(body) > MAX_ANSWER:
                raise ValueError("too large")
        if answer.status == 401:  # these quote part of the key, which no search for the whole would find
            body[:] = json.dumps(self._dialect.error(401, "the provider rejected the appliance's key")).encode()
        whole = bytes(body)
        self._receive([self._scrub(whole)])
        if self.billable:
            self.meter.read_body(whole, await _skim(whole, is_event=False) if len(whole) > LARGE_BODY else None)
        return self.received[0]

    async def _stream(
        self, client: web.BaseRequest, answer: aiohttp.ClientResponse, response: web.StreamResponse
    ) -> web.StreamResponse:
        """Relay a stream. Read to the end even if the client leaves, since only the end says what the answer cost."""
        await self._to_client(response.prepare(client))
        while events := await self._next_events(answer):
            self._receive(events)
            shown = []
            for event in events:
                skimmed = await _skim(event, is_event=True) if len(event) > LARGE_BODY else None
                if not (self.meter.read_event(event, skimmed) and self._hide_usage):
                    shown.append(event)
            if self._has_client:
                await self._to_client(response.write(b"".join(shown)))
        if not self.meter.complete:
            self.problem = "the provider's stream ended early"
            error = self._dialect.stream_error(f"connection lost: {self.problem}")  # words on which harnesses retry
            if self._has_client:
                await self._to_client(response.write(error))
        return response

    async def _to_client(self, writing: Awaitable[object]) -> None:
        try:
            await writing
        except ConnectionError:
            self._has_client = False
            self.problem = "the client went away"

    async def _next_events(self, answer: aiohttp.ClientResponse) -> list[bytes]:
        """Return the next whole events, so that a key cannot hide across two chunks. Empty at the end."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            while self._size < MAX_ANSWER and (chunk := await answer.content.readany()):
                self._size += len(chunk)
                if events := self.meter.events(chunk):
                    return list(map(self._scrub, events))
        return list(map(self._scrub, self.meter.last_event()))
