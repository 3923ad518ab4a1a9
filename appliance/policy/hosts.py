"""Host names and addresses, brought to one spelling before anything is decided about them."""

import re
import socket
from collections.abc import Container
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_network

Address = IPv4Address | IPv6Address

NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
NAT64 = ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ip_network("2000::/3")
# Special-purpose blocks that some Python versions call global, and Azure's platform address.
ALSO_PRIVATE = [ip_network(block) for block in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16")]


def literal(host: str) -> Address | None:
    """Return the address that `host` spells, in any form that a C library accepts: `127.1`, `0x7f000001`, `[::1]`."""
    with suppress(ValueError):
        address = IPv6Address(IPv6Address(host.removeprefix("[").removesuffix("]")).packed)
        return address.ipv4_mapped or address
    if re.fullmatch(r"[0-9a-fA-FxX.]+", host):
        with suppress(OSError):
            return IPv4Address(socket.inet_aton(host))
    return None


def canonical(host: str) -> str:
    """Raises: ValueError, if it is neither a name nor an address."""
    with suppress(UnicodeError):
        name = host.encode("idna").decode().lower().removesuffix(".")
        if (address := literal(name)) is not None:
            return str(address)
        if NAME.fullmatch(name) and len(name) <= 253:
            return name
    raise ValueError(f"{host[:80]!r} is not a host name or address; give no scheme, port or path")


def canonical_pattern(pattern: str) -> str:
    if pattern == "*":
        return pattern
    if "*" in pattern.removeprefix("*."):
        raise ValueError(f"{pattern!r}: a wildcard stands alone, or first as in *.example.org")
    return "*." + canonical(pattern[2:]) if pattern.startswith("*.") else canonical(pattern)


def is_public(address: Address, own: Container[Address] = ()) -> bool:
    """Return whether an address is public.

    `own` are this host's addresses, which are never public whatever their range.
    """
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in NAT64:
            return is_public(IPv4Address(address.packed[12:]), own)
        if address not in GLOBAL_UNICAST:
            return False
    special = address.is_multicast or any(address in block for block in ALSO_PRIVATE)
    return address.is_global and not special and address not in own
