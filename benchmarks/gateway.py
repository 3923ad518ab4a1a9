"""The gateway, as a sandbox meets it, in front of a provider that answers at once."""

import json
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from benchmarks.timing import Figures, spread
from tests.support import model
from tests.support.appliance import Appliance

LOAD = """
import asyncio, json, os, sys, time
size, clients, count = map(int, sys.argv[1:])
history = [{"role": "user", "content": os.urandom(500).hex()} for _ in range(size // 1000 - 1)]
start = json.dumps({"model": "gpt-5", "messages": history})[:-2].encode()
async def client(times):
    reader, writer = await asyncio.open_connection("127.0.0.1", 4000)
    for _ in range(count // clients):
        body = start + b', {"role": "user", "content": "%s"}]}' % os.urandom(500).hex().encode()
        began = time.perf_counter()
        writer.write(b"POST /v1/chat/completions HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
        head = await reader.readuntil(b"\\r\\n\\r\\n")
        assert head.split()[1] == b"200", head
        await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
        times.append(time.perf_counter() - began)
async def main():
    times, began = [], time.perf_counter()
    await asyncio.gather(*(client(times) for _ in range(clients)))
    print(json.dumps([times, len(times) / (time.perf_counter() - began)]))
asyncio.run(main())
"""
CONVERSATION = """
import glob, json, os, urllib.request
history = []
for path in sorted(glob.glob(os.path.dirname(os.__file__) + "/**/*.py", recursive=True))[:200]:
    history += [{"role": "assistant", "content": "cat " + path}, {"role": "user", "content": open(path).read()[:3000]}]
    body = json.dumps({"model": "gpt-5", "messages": history}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
"""


def _serve(listener: socket.socket) -> None:
    async def answer(request: web.Request) -> web.Response:
        await request.read()
        return web.json_response(model.chat("gpt-5", "an answer", True)[0])

    application = web.Application(client_max_size=1 << 26)
    application.router.add_post("/v1/chat/completions", answer)
    web.run_app(application, sock=listener, print=None, access_log=None)


@contextmanager
def provider(appliance: Appliance) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := multiprocessing.Process(target=_serve, args=(listener,))).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        appliance.cli(
            "provider", "add", "p", "--api", "openai", "--url", url, "--models", "*", "--key-stdin", stdin="k" * 40
        )
        try:
            yield
        finally:
            server.kill()


def calls(appliance: Appliance) -> Figures:
    def load(*numbers: int) -> tuple[list[float], float]:
        return tuple(json.loads(appliance.exec(["python3", "-c", LOAD, *map(str, numbers)]).stdout))

    with provider(appliance):
        for kilobytes, count in ((2, 6400), (200, 1280)):
            yield f"a {kilobytes} KB call, there and back", spread(load(kilobytes * 1000, 1, 300)[0])
            yield f"{kilobytes} KB calls a second, 32 at once", f"{load(kilobytes * 1000, 32, count)[1]:.0f}"


def storage(appliance: Appliance) -> Figures:
    def size() -> int:
        appliance.cli("stop")
        return sum(path.stat().st_size for path in appliance.home.ledger.glob("ledger.db*"))

    with provider(appliance):
        before = size()
        appliance.start()
        appliance.exec(CONVERSATION)
        grown, sent = size() - before, sum(event["data"]["bytes"] for event in appliance.events("call.*"))
    yield (
        f"200 calls that resend their history, {sent / 1e6:.0f} MB in all",
        f"the ledger grew by {grown / sent:.1%} of that",
    )
