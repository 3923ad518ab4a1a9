"""Requests at a real door: the proxy's, the mirror's and the gateway's. None may fail inside the supervisor.

No name resolves here, not even an address, and there is no provider. So nothing is ever connected to.
"""

import asyncio
import gc
import logging
import socket
from contextlib import closing, contextmanager, suppress
from logging.handlers import BufferingHandler

import uvloop

from appliance.caller import Caller
from appliance.door.door import Door, Services
from appliance.door.environment import FORWARD
from appliance.egress.mirror import Mirror
from appliance.egress.proxy import Proxy
from appliance.egress.routing import Router
from appliance.gateway.gateway import Gateway
from appliance.gateway.providers import Providers
from appliance.ledger.writer import Ledger
from appliance.network import Network
from appliance.policy import files
from appliance.policy.decide import Grant
from appliance.policy.model import Destination

SEEDS = [
    b"CONNECT docs.example.invalid:443 HTTP/1.1\r\nHost: docs.example.invalid\r\n\r\n\x16\x03\x01",
    b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\n\r\n",
    f"{FORWARD} db\r\n\r\n".encode(),
    b"GET http://user@docs.example.invalid:80/a%2Fb?c=d HTTP/1.1\r\nHost: x\r\n\r\n",
    b"POST http://[2001:db8::1]:80/ HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    b"GET /packages/numpy/numpy-2.0.tar.gz HTTP/1.1\r\nHost: x\r\nRange: bytes=0-1\r\n\r\n",
    b"GET /v1/models?limit=1 HTTP/1.0\r\nanthropic-version: 1\r\n\r\n",
    b'POST /v1/messages HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 13\r\n\r\n{"model":"m"}',
    b"OPTIONS * HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
]


async def no_such_name(_host):
    raise OSError("no such name")


@contextmanager
def checker(folder):
    rules = tuple(Destination(host="*", port=port) for port in (80, 443))
    grant = Grant("harness", files.load("default").harness.model_copy(update={"egress": rules}))
    logging.getLogger().addHandler(logged := BufferingHandler(1000))

    async def open_services():
        gateway = Gateway(ledger, Providers(folder), network := Network(), lambda: None)
        proxy = Proxy(Router(network, list, no_such_name))
        return Services(gateway, proxy, Mirror("http://index.invalid", folder, network))

    async def send(data):
        caller = Caller(ledger, "fuzz", grant, "sandbox", lambda _: None)
        door, (ours, theirs) = Door(caller, services, {}), socket.socketpair()
        with ours, suppress(BlockingIOError, ConnectionError):
            await asyncio.get_running_loop().connect_accepted_socket(door.accept, theirs)
            ours.setblocking(False)
            ours.send(data)
            for _ in range(20):  # nothing here waits on the outside, so it settles in a few passes of the loop
                await asyncio.sleep(0)
            answer = ours.recv(1 << 16)
            assert not answer.startswith((b"HTTP/1.1 500", b"HTTP/1.0 500", b"HTTP/1.1 503")), answer
        await door.close()

    def check(data):
        runner.run(send(data))
        gc.collect(1)  # a task's error is logged when the task is collected
        assert not logged.buffer, logged.format(logged.buffer.pop())

    with (
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        closing(Ledger(folder / "ledger", folder / "keys")) as ledger,
    ):
        services = runner.run(open_services())
        try:
            yield check
        finally:
            runner.run(services.gateway.close())
            runner.run(services.proxy.close())
