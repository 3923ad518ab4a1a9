"""Reads the links, addresses and routes of a process's network namespace from the kernel, through netlink."""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from ipaddress import ip_address

from sandbox.errors import SandboxLost

IFF_UP = 0x1
IFF_LOOPBACK = 0x8
DEAD_ENDS = (6, 7, 8)
"""The types of route that drop a packet: blackhole, unreachable and prohibit."""
FALLBACK_TUNNELS = {
    "tunl0": "ipip",
    "sit0": "sit",
    "ip6tnl0": "ip6tnl",
    "gre0": "gre",
    "gretap0": "gretap",
    "erspan0": "erspan",
    "ip6gre0": "ip6gre",
    "ip_vti0": "vti",
    "ip6_vti0": "vti6",
}
"""The link that the kernel puts in every namespace while a tunnel's module is loaded, and that link's kind."""

# A netlink socket answers for the namespace that it was made in. This makes one there, and sends it back.
SEND_SOCKET = """
import socket
made = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, socket.NETLINK_ROUTE)
socket.send_fds(socket.socket(fileno=0), [b"."], [made.fileno()])
"""
ENTER_SECONDS = 30


@dataclass(frozen=True)
class Link:
    name: str
    kind: str | None
    flags: int
    crosses_namespaces: bool = False
    """Whether its packets are carried by another namespace, as a veth's are."""

    @property
    def is_dormant(self) -> bool:
        """Return whether it is a fallback tunnel that is down. Raising it needs a capability, and it has no way out."""
        is_fallback = self.kind is not None and FALLBACK_TUNNELS.get(self.name) == self.kind
        return is_fallback and not self.flags & IFF_UP and not self.crosses_namespaces


@dataclass(frozen=True)
class NetworkView:
    links: list[Link]
    addresses: list[str]
    """The addresses of both families, without the loopback link's own loopback addresses."""
    routes: list[str]
    """The routes of both families and every table, without those through loopback."""

    @property
    def live_links(self) -> list[str]:
        return [link.name for link in self.links if not link.is_dormant]

    @property
    def dormant_links(self) -> list[str]:
        return [link.name for link in self.links if link.is_dormant]


ONLY_LOOPBACK = NetworkView([Link("lo", None, IFF_LOOPBACK)], [], [])


def read(pid: int) -> NetworkView:
    """Read a process's network. This blocks. Raises: SandboxLost, if the namespace cannot be entered."""
    # pyroute2 is slow to import, and most hosts never need it for a launch.
    from pyroute2 import IPRoute  # type: ignore[import-untyped]

    with IPRoute(fileno=_socket_inside(pid)) as kernel:
        links = {
            row["index"]: Link(
                row.get("ifname"), row.get(("linkinfo", "kind")), row["flags"], row.get("link_netnsid") is not None
            )
            for row in kernel.link("dump")
        }
        loopback = {index for index, link in links.items() if link.flags & IFF_LOOPBACK}
        names = {index: link.name for index, link in links.items()}
        addresses = [
            f"{row.get('address')} on {names.get(row['index'])}"
            for row in kernel.addr("dump")
            if row["index"] not in loopback or not ip_address(row.get("address")).is_loopback
        ]
        routes = [
            f"{row.get('dst') or 'default'}/{row['dst_len']} via {names.get(row.get('oif'))}"
            for row in kernel.route("dump")
            if row.get("oif") not in loopback and row["type"] not in DEAD_ENDS
        ]
    return NetworkView(list(links.values()), addresses, routes)


def _socket_inside(pid: int) -> int:
    # Without root, entering a network namespace takes the capabilities that we have in its user namespace.
    as_owner = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
    argv = ["nsenter", f"--target={pid}", *as_owner, "--net", sys.executable, "-I", "-S", "-c", SEND_SOCKET]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = subprocess.run(argv, stdin=theirs.fileno(), capture_output=True, text=True, timeout=ENTER_SECONDS)
        if done.returncode:
            raise SandboxLost(f"cannot look into the sandbox's network namespace: {done.stderr.strip()}")
        _, [descriptor], _, _ = socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)
    return descriptor
