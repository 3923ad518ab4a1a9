"""What netlink says of network namespaces of our own."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from sandbox import netlink
from sandbox.netlink import IFF_UP, Link

SET_UP = """
import sys
from pyroute2 import IPRoute
with IPRoute() as kernel:
    kernel.link("set", index=1, state="up")
    exec(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def namespace(code):
    argv = ["unshare", "--net", sys.executable, "-c", SET_UP, code]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process.pid


def test_loopback_alone_is_nothing_to_report():
    with namespace("pass") as pid:
        seen = netlink.read(pid)
    assert (seen.live_links, seen.addresses, seen.routes) == (["lo"], [], [])


def test_links_addresses_and_routes_of_both_families_are_seen():
    code = """
kernel.link("add", ifname="tunl0", kind="veth", peer="other")
[index] = kernel.link_lookup(ifname="tunl0")
for each in (index, *kernel.link_lookup(ifname="other")):
    kernel.link("set", index=each, state="up")
kernel.addr("add", index=index, address="198.51.100.1", prefixlen=24)
kernel.addr("add", index=1, address="2001:db8::1", prefixlen=128)
kernel.route("add", dst="2001:db8:1::/48", oif=index, table=7)
"""
    with namespace(code) as pid:
        seen = netlink.read(pid)
    assert sorted(seen.live_links) == ["lo", "other", "tunl0"]
    assert {"198.51.100.1 on tunl0", "2001:db8::1 on lo"} <= set(seen.addresses)
    assert {"198.51.100.0/24 via tunl0", "2001:db8:1::/48 via tunl0"} <= set(seen.routes)


@pytest.mark.parametrize(
    ("link", "is_dormant"),
    [
        (Link("tunl0", "ipip", 0), True),
        (Link("sit0", "sit", 0), True),
        (Link("tunl0", "ipip", IFF_UP), False),
        (Link("tunl0", "ipip", 0, crosses_namespaces=True), False),
        (Link("tunl0", "veth", 0), False),
        (Link("tunnel", "ipip", 0), False),
        (Link("eth0", None, 0), False),
    ],
)
def test_only_a_fallback_tunnel_that_is_down_is_dormant(link, is_dormant):
    assert link.is_dormant == is_dormant
