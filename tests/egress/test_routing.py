"""Address rules, with a resolver of our own: nothing here opens a connection to an address that it names."""

import asyncio
import ssl
from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from appliance.egress import tls, tunnels
from appliance.egress.routing import Denied, Route, Router
from appliance.network import Network
from appliance.policy import files
from appliance.policy.decide import Grant
from appliance.policy.model import Destination
from tests.support.servers import Echo

PUBLIC = ip_address("93.184.216.34")
ZONE = {
    "docs.example.org": [PUBLIC],
    "mixed.example.org": [PUBLIC, ip_address("10.0.0.1")],
    "alias.example.org": [ip_address("93.184.216.35")],
    "api.example.com": [ip_address("93.184.216.35")],
}


async def route(host, *rules, port=443, asked=None, providers=(), network=None):
    async def lookup(name):
        (asked if asked is not None else []).append(name)
        return ZONE.get(name) or [ip_address(name)]

    envelope = files.load("default").harness.model_copy(update={"egress": tuple(Destination(**rule) for rule in rules)})
    router = Router(network or Network(), lambda: providers, lookup)
    return await router.route(
        host, port, Grant("harness", envelope), lambda grant, private: grant.host(host, port, private=private)
    )


async def test_a_refused_name_is_never_looked_up():
    asked, rule = [], {"host": "*.example.org"}
    for host, port in (("secret.example.net", 443), ("example.org", 443), ("docs.example.org", 80)):
        with pytest.raises(Denied):
            await route(host, rule, port=port, asked=asked, providers=["https://api.example.com"])
    assert asked == []
    assert (await route("docs.example.org", rule, asked=asked)).addresses == [PUBLIC]
    assert asked == ["docs.example.org"]


async def test_a_name_with_any_private_address_needs_saying():
    with pytest.raises(Denied, match='"private": true'):
        await route("mixed.example.org", {"host": "*"})
    assert (await route("mixed.example.org", {"host": "*", "private": True})).private


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("api.example.com", "https://api.example.com"),
        ("alias.example.org", "https://api.example.com"),
        ("93.184.216.35", "https://API.example.com./base"),
        ("127.0.0.2", "http://127.0.0.1:443"),
        ("0.0.0.0", "http://[::1]:443"),
    ],
)
async def test_a_provider_cannot_be_reached_around_the_gateway(host, provider):
    with pytest.raises(Denied, match="model provider"):
        await route(host, {"host": "*", "private": True}, providers=[provider])


async def test_the_upstream_proxy_serves_public_names_and_is_itself_off_limits():
    network, anywhere = Network(URL("http://10.0.0.2:443"), "alias.example.org"), {"host": "*", "private": True}
    proxies = [
        (await route(host, anywhere, network=network)).proxy
        for host in ("docs.example.org", "alias.example.org", "10.0.0.3")
    ]
    assert proxies == [network.proxy, None, None]
    with pytest.raises(Denied, match="upstream proxy"):
        await route("10.0.0.2", anywhere, network=network)


async def test_the_upstream_proxy_is_asked_for_the_address_that_was_checked():
    with Echo(as_proxy=True) as proxy:
        way = Route(
            "docs.example.org",
            9,
            [ip_address("127.0.0.1")],
            False,
            "",
            URL(proxy.url).with_user("u").with_password("p"),
        )
        reader, writer = await tunnels.dial(tunnels.Traffic(way))
        writer.write(b"ping")
        assert await reader.readexactly(4) == b"ping"
        writer.close()
    assert proxy.seen[0].startswith("CONNECT 127.0.0.1:9 ")
    assert "Basic dTpw" in proxy.seen[0]


def hello(name):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


@given(st.integers(1, 600))
def test_the_tls_name_is_found_wherever_the_hello_is_split(at):
    async def read():
        reader, data = asyncio.StreamReader(), hello("docs.example.org")
        reader.feed_data(data[at:])
        reader.feed_eof()
        assert await tls.read_hello(reader, data[:at]) == (data, "docs.example.org")

    asyncio.run(read())
