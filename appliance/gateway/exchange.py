"""One admitted call's trip to its provider and back."""

import json
from contextlib import suppress

import aiohttp
from aiohttp import web

from appliance.gateway.dialects import RESPONSE_HEADERS, Dialect
from appliance.gateway.providers import Key
from appliance.gateway.usage import Meter

MAX_ANSWER = 128 << 20
MIN_SCRUBBED_KEY = 12
"""A shorter key is a placeholder for a local server, and may well occur in an honest answer."""


def error_response(dialect: Dialect, status: int, message: str) -> web.Response:
    # Without the header, some harnesses retry a refusal for minutes.
    headers = {"retry-after": "5"} if status == 429 else {"x-should-retry": "false"} if status < 500 else {}
    return web.json_response(dialect.error(status, message), status=status, headers=headers)


class Exchange:
    def __init__(self, dialect: Dialect, key: Key, *, hide_usage: bool) -> None:
        """`hide_usage`: we asked for a stream's usage and the client did not, so it does not expect it."""
        self._dialect, self._key, self._hide_usage = dialect, key, hide_usage
        self.meter = Meter(dialect)
        self.status: int | None = None
        self.received = bytearray()
        self.problem: str | None = None
        self.billable = True

    async def relay(self, client: web.BaseRequest, call: "aiohttp.client._RequestContextManager") -> web.StreamResponse:
        try:
            async with call as answer:
                self.status, self.billable = answer.status, answer.status < 300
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
            self.status, self.problem = 502, f"the provider did not answer ({type(error).__name__})"
            return error_response(self._dialect, 502, self.problem)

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
        self.received += self._scrub(bytes(body))
        if self.billable:
            self.meter.read_body(bytes(body))
        return bytes(self.received)

    async def _stream(
        self, client: web.BaseRequest, answer: aiohttp.ClientResponse, response: web.StreamResponse
    ) -> web.StreamResponse:
        try:
            await response.prepare(client)
            while events := await self._next_events(answer):
                shown = [event for event in events if not (self.meter.read_event(event) and self._hide_usage)]
                self.received += b"".join(events)
                await response.write(b"".join(shown))
        except ConnectionError:
            self.problem = "the client went away"
            return response
        if not self.meter.complete:
            self.problem = "the provider's stream ended early"
            with suppress(ConnectionError):
                await response.write(self._dialect.stream_error(self.problem))
        return response

    async def _next_events(self, answer: aiohttp.ClientResponse) -> list[bytes]:
        """Whole events, so that a key cannot hide across two chunks. Empty when there will be no more."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            while len(self.received) < MAX_ANSWER and (chunk := await answer.content.readany()):
                if events := self.meter.events(chunk):
                    return list(map(self._scrub, events))
        return []
