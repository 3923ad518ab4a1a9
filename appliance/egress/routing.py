"""From a name that a sandbox gave to an address that the host may connect to.

1. Authorise the name. A refused name is never looked up, so DNS carries nothing out.
2. Resolve it, once.
3. Check every address. The connection then goes to one of those, never to the name.
"""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Container, Iterable
from dataclasses import dataclass

from yarl import URL

from appliance.egress.own_addresses import OwnAddresses
from appliance.network import Network
from appliance.policy import hosts
from appliance.policy.decide import Grant, Verdict
from appliance.policy.hosts import Address

RESOLVE_SECONDS = 15
REMEMBER_SECONDS = 30

Authorize = Callable[[Grant, bool], Verdict]
"""Whether a grant allows the destination, given whether it is private."""


class Denied(Exception):
    pass


@dataclass(frozen=True)
class Route:
    host: str
    port: int
    addresses: list[Address]
    private: bool
    rule: str
    proxy: URL | None


async def resolve(host: str) -> list[Address]:
    """Raises: OSError."""
    if (address := hosts.literal(host)) is not None:
        return [address]
    async with asyncio.timeout(RESOLVE_SECONDS):
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(filter(None, (hosts.literal(str(row[4][0])) for row in found))))


def same_machine(first: Address, second: Address, own: Container[Address]) -> bool:
    return first == second or all(a.is_loopback or a.is_unspecified or a in own for a in (first, second))


class Router:
    def __init__(
        self,
        network: Network,
        providers: Callable[[], Iterable[str]],
        lookup: Callable[[str], Awaitable[list[Address]]] = resolve,
    ) -> None:
        self.network = network
        self._providers = providers
        self._lookup = lookup
        self._known: dict[str, tuple[float, list[Address]]] = {}
        self._own_addresses = OwnAddresses()

    async def route(self, host: str, port: int, grant: Grant, authorize: Authorize) -> Route:
        """Raises: Denied; OSError, if the name does not resolve."""
        own = await self._own_addresses.current()
        # 1.
        literal = hosts.literal(host)
        if not (verdict := authorize(grant, literal is not None and not hosts.is_public(literal, own))).allowed:
            raise Denied(str(verdict))
        # 2.
        addresses = await self._lookup(host)
        # 3.
        private = not all(hosts.is_public(address, own) for address in addresses)
        if not (verdict := authorize(grant, private)).allowed:
            raise Denied(str(verdict))
        for url, refusal in self._off_limits():
            if url.port == port and (
                hosts.canonical(url.host or "") == host
                or any(same_machine(a, b, own) for a in await self._addresses_of(url) for b in addresses)
            ):
                raise Denied(f"{host}:{port} is {refusal}")
        return Route(host, port, addresses, private, verdict.reason, None if private else self.network.proxy_for(host))

    def _off_limits(self) -> list[tuple[URL, str]]:
        places = [(URL(url), "a model provider, which only the gateway may reach") for url in self._providers()]
        for port in self.network.listeners.ports:
            places.append((URL(f"http://127.0.0.1:{port}"), "the appliance's own dashboard"))
        if self.network.proxy:
            places.append((self.network.proxy, "the upstream proxy, which would reach anything"))
        return places

    async def _addresses_of(self, url: URL) -> list[Address]:
        host = hosts.canonical(url.host or "")
        expires, addresses = self._known.get(host, (0.0, []))
        if expires < time.monotonic():
            try:
                addresses = await self._lookup(host)
            except OSError:
                return addresses
            self._known[host] = (time.monotonic() + REMEMBER_SECONDS, addresses)
        return addresses
