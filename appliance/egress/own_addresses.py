"""The addresses at which this host itself answers. None is public, whatever its range."""

import asyncio
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

RTN_LOCAL = 2
RTN_ANYCAST = 4
RTMGRP_IPV4_IFADDR = 0x10
RTMGRP_IPV4_ROUTE = 0x40
RTMGRP_IPV6_IFADDR = 0x100
RTMGRP_IPV6_ROUTE = 0x400
CHANGES = RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE
LOCAL_TABLE = 255
ANY = {socket.AF_INET: "0.0.0.0", socket.AF_INET6: "::"}


@dataclass(frozen=True)
class Ranges:
    networks: frozenset[IPv4Network | IPv6Network] = frozenset()

    def __contains__(self, address: object) -> bool:
        return isinstance(address, IPv4Address | IPv6Address) and any(address in each for each in self.networks)


def read() -> Ranges:
    """Return the addresses of every link, and the ranges of local routes, which belong to no link. This blocks."""
    # pyroute2 is slow to import, and not needed until a sandbox connects out.
    from pyroute2 import IPRoute  # type: ignore[import-untyped]

    with IPRoute() as kernel:
        # On a point-to-point link, `address` is the other end's.
        found = [row.get("local") or row.get("address") for row in kernel.addr("dump") if row["family"] in ANY]
        for row in kernel.route("dump"):
            # Transparent proxies put a local route for everything in a table that only marked packets use.
            is_catch_all = row["dst_len"] == 0 and row.get("table") != LOCAL_TABLE
            if row["family"] in ANY and row["type"] in (RTN_LOCAL, RTN_ANYCAST) and not is_catch_all:
                found.append(f"{row.get('dst') or ANY[row['family']]}/{row['dst_len']}")
    return Ranges(frozenset(ip_network(each, strict=False) for each in found))


class OwnAddresses:
    """Keeps what `read` returned until the kernel says that an address or a route has changed."""

    def __init__(self) -> None:
        self._changes: socket.socket | None = None
        self._known: Ranges | None = None
        self._reading = asyncio.Lock()

    async def current(self) -> Ranges:
        async with self._reading:
            if self._has_changed():
                self._known = None  # so that a read which fails or is cancelled is made again
            if self._known is None:
                self._known = await asyncio.to_thread(read)
            return self._known

    def _has_changed(self) -> bool:
        """Return whether the kernel has announced a change. If so, subscribe afresh instead of reading every notice."""
        if self._changes:
            try:
                self._changes.recv(1)
            except BlockingIOError:
                return False
            except OSError:
                pass
            self._changes.close()
            self._changes = None
        changes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
        changes.bind((0, CHANGES))
        self._changes = changes
        return True
