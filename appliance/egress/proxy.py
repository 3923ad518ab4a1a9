"""The HTTP and CONNECT proxy, and named TCP forwards."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from appliance.caller import Caller
from appliance.egress.events import EgressClosed, EgressDenied, EgressOpened
from appliance.egress.routing import Authorize, Denied, Router
from appliance.egress.tunnels import CONNECT_SECONDS, Reader, Traffic, Writer, dial, splice
from appliance.errors import Failure
from appliance.ids import new_id
from appliance.policy import hosts
from appliance.policy.decide import Grant, Verdict

HOP_BY_HOP = {"connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}


class Proxy:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def _opened(
        self, caller: Caller, via: str, name: str, port: int, authorize: Authorize | None = None
    ) -> AsyncIterator[Traffic]:
        """Decide, record the decision, and record the traffic however it ends. Raises: Denied, OSError."""
        host = name[:253].encode(errors="replace").decode()
        try:
            try:
                host = hosts.canonical(name)
            except ValueError as error:
                raise Denied(str(error)) from None
            question = authorize or (lambda grant, private: grant.host(host, port, private=private))
            try:
                async with caller.lookups:
                    route = await self._router.route(host, port, caller.grant, question)
            except OSError:
                await caller.refuse(EgressDenied(via=via, host=host, port=port, reason="the name did not resolve"))
                raise
            egress = new_id("egress", 8)
            traffic = Traffic(route)
            with caller.only_while(lambda grant: question(grant, route.private).allowed):
                await caller.record(EgressOpened(id=egress, via=via, host=host, port=port, rule=route.rule))
                try:
                    yield traffic
                finally:
                    await caller.record(
                        EgressClosed(id=egress, address=traffic.address, sent=traffic.sent, received=traffic.received)
                    )
        except Denied as denial:
            await caller.refuse(EgressDenied(via=via, host=host, port=port, reason=str(denial)))
            raise

    async def connect(self, caller: Caller, target: str, reader: Reader, writer: Writer) -> None:
        name, _, port = target.rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", port):
            _answer(writer, 400, "CONNECT needs host:port")
            return
        established = False
        try:
            async with self._opened(caller, "connect", name, int(port)) as traffic:
                far = await dial(traffic)
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                established = True
                await splice(traffic, (reader, writer), far)
        except (Denied, Failure, OSError) as error:
            if not established:
                _answer(writer, *_explain(error, target))

    async def forward(self, caller: Caller, name: str, reader: Reader, writer: Writer) -> None:
        if not (rule := caller.grant.envelope.forwards.get(name)):
            await caller.refuse(EgressDenied(via="forward", reason=f"there is no forward {name[:40]!a}"))
            return

        def authorize(grant: Grant, private: bool) -> Verdict:
            key = f"{grant.role}.forwards.{name}"
            if private and not rule.private:
                return Verdict(False, f"{rule.host} is a non-public address; add `private: true` to {key}")
            return Verdict(grant.envelope.forwards.get(name) == rule, key)

        with suppress(Denied, Failure, OSError):
            async with self._opened(caller, "forward", rule.host, rule.port, authorize) as traffic:
                far = await dial(traffic)
                await splice(traffic, (reader, writer), far)

    async def request(self, caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        url = URL(request.raw_path, encoded=True)
        response = web.StreamResponse()
        if url.scheme != "http" or not url.raw_host or not url.port:
            return web.Response(status=400, text="the proxy takes http:// addresses; use CONNECT for the rest\n")
        try:
            async with self._opened(caller, "http", url.raw_host, url.port) as traffic:
                await self._pass_on(traffic, request, url, response)
        except (Denied, OSError, aiohttp.ClientError) as error:
            if response.prepared and request.transport:
                request.transport.abort()  # half an answer must not look like a whole one
                return response
            status, text = _explain(error, f"{url.raw_host}:{url.port}")
            return web.Response(status=status, text=f"{text}\n")
        return response

    async def _pass_on(
        self, traffic: Traffic, request: web.BaseRequest, url: URL, response: web.StreamResponse
    ) -> None:
        async def upload() -> AsyncIterator[bytes]:
            async for chunk in request.content.iter_any():
                traffic.sent += len(chunk)
                yield chunk

        route = traffic.route
        headers = _end_to_end(request.headers)
        headers["Host"] = str(URL.build(scheme="http", host=route.host, port=route.port).host_port_subcomponent)
        traffic.sent += len(url.raw_path_qs) + sum(len(name) + len(value) for name, value in headers.items())
        for address in route.addresses:
            traffic.address = str(address)
            try:
                async with self._session.request(
                    request.method,
                    url.with_user(None).with_host(traffic.address),
                    headers=headers,
                    data=upload() if request.body_exists else None,
                    proxy=route.proxy,
                    allow_redirects=False,
                ) as answer:
                    response.set_status(answer.status)
                    response.headers.extend(_end_to_end(answer.headers))
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        traffic.received += len(chunk)
                        await response.write(chunk)
                    return
            except aiohttp.ClientConnectorError:
                if address == route.addresses[-1]:
                    raise


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in HOP_BY_HOP and not name.lower().startswith("proxy-")
    )


def _explain(error: Exception, target: str) -> tuple[int, str]:
    if isinstance(error, Denied):
        return 403, str(error)
    return 502, f"cannot reach {target}: {getattr(error, 'strerror', None) or type(error).__name__}"


def _answer(writer: Writer, status: int, text: str) -> None:
    # Clients show the status line of a failed CONNECT, and rarely its body.
    line = ascii(text)[1:-1]
    writer.write(
        f"HTTP/1.1 {status} {line}\r\nContent-Length: {len(line) + 1}\r\nConnection: close\r\n\r\n{line}\n".encode()
    )
