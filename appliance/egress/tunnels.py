"""Byte streams between a sandbox and an address that has been checked."""

import asyncio
from collections.abc import Awaitable
from contextlib import closing, suppress
from dataclasses import dataclass

import aiohttp
from yarl import URL

from appliance.egress import tls
from appliance.egress.routing import Denied, Route
from appliance.policy import hosts

CHUNK = 1 << 18
CONNECT_SECONDS = 20

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter


@dataclass
class Traffic:
    route: Route
    address: str | None = None
    sent: int = 0
    received: int = 0


async def dial(traffic: Traffic) -> tuple[Reader, Writer]:
    route = traffic.route
    for address in route.addresses:
        traffic.address = str(address)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if route.proxy:
                    return await _through_proxy(route.proxy, traffic.address, route.port)
                return await asyncio.open_connection(traffic.address, route.port, limit=CHUNK)
        except OSError:
            if address == route.addresses[-1]:
                raise
    raise OSError(0, "it has no address")


async def _through_proxy(proxy: URL, address: str, port: int) -> tuple[Reader, Writer]:
    """Ask the upstream proxy for the address that was checked. Given the name, it might find another."""
    target = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    login = (
        f"Proxy-Authorization: {aiohttp.encode_basic_auth(proxy.user, proxy.password or '')}\r\n" if proxy.user else ""
    )
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port, limit=CHUNK)
    try:
        writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] == [b"200"]:
                return reader, writer
        raise OSError(0, "the upstream proxy refused it")
    except BaseException:
        writer.close()
        raise


async def _checked_start(reader: Reader, route: Route) -> bytes:
    """Read and return the client's first bytes. If they begin TLS, it must be for the host that was authorised."""
    start = await reader.read(CHUNK)
    if not start or (start[0] not in tls.RECORD_TYPES and route.port != 443):
        return start
    try:
        hello, name = await tls.read_hello(reader, start)
        name = name and hosts.canonical(name)
    except ValueError as error:
        raise Denied(f"the connection to {route.host}:{route.port} was cut: {error}") from None
    if name != route.host and (name or hosts.literal(route.host) is None):
        raise Denied(f"the TLS name is {name or 'missing'}, not {route.host}")
    return hello


async def splice(traffic: Traffic, near: tuple[Reader, Writer], far: tuple[Reader, Writer]) -> None:
    async def pump(first: Awaitable[bytes], reader: Reader, writer: Writer, counter: str) -> None:
        chunk = await first
        while chunk:
            setattr(traffic, counter, getattr(traffic, counter) + len(chunk))
            writer.write(chunk)
            await writer.drain()
            chunk = await reader.read(CHUNK)
        if not writer.is_closing():
            writer.write_eof()

    with closing(far[1]):
        pumps = [
            asyncio.create_task(pump(_checked_start(near[0], traffic.route), near[0], far[1], "sent")),
            asyncio.create_task(pump(far[0].read(CHUNK), far[0], near[1], "received")),
        ]
        try:
            await asyncio.gather(*pumps)
        finally:
            for task in pumps:
                task.cancel()
