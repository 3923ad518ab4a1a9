"""The host's own addresses, in a network namespace of our own that plays the host. Nothing is connected to."""

import subprocess
import sys

HOST = """
import asyncio, socket
from ipaddress import ip_address
from pyroute2 import IPRoute
from appliance.egress.own_addresses import OwnAddresses
from appliance.policy.hosts import is_public

own, loop = OwnAddresses(), asyncio.new_event_loop()
def public():
    known = loop.run_until_complete(own.current())
    return [is_public(ip_address(each), known) for each in ("93.184.216.1", "93.184.217.9", "2606:2800:1::9", "93.184.218.1")]

with IPRoute() as kernel:
    kernel.link("set", index=1, state="up")
    assert public() == [True, True, True, True]
    kernel.addr("add", index=1, address="93.184.216.1", prefixlen=32)
    assert public() == [False, True, True, True]
    kernel.route("add", dst="93.184.217.0/24", oif=1, type="local", scope=254, table=255)
    kernel.route("add", dst="2606:2800:1::/48", oif=1, type="local", table=255)
    kernel.route("add", dst="0.0.0.0/0", oif=1, type="local", scope=254, table=100)  # a transparent proxy's
    assert public() == [False, False, False, True]
    kernel.addr("del", index=1, address="93.184.216.1", prefixlen=32)
    assert public()[0]
"""


def test_addresses_and_local_routes_stop_being_public_as_soon_as_they_are_added():
    done = subprocess.run(["unshare", "--net", sys.executable, "-c", HOST], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
