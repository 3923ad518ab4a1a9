"""The gateway, as a sandbox meets it, in front of a provider that answers at once."""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil
import uvloop
from aiohttp import web

from benchmarks.peers import Peers, litellm
from benchmarks.timing import US, Figures, compare, interleave, verdict
from sandbox.guest.scheduling import prefer_short_waits
from tests.support import model
from tests.support.appliance import Appliance

KEY = "sk-" + "k" * 40
LOAD = Path(__file__).with_name("load.py").read_text()
DIRECT = "no gateway"
PIECES, PACE_SECONDS = 20, 0.001
CONVERSATION = """
import glob, json, os, urllib.request
history = []
for path in sorted(glob.glob(os.path.dirname(os.__file__) + "/**/*.py", recursive=True))[:200]:
    history += [{"role": "assistant", "content": "cat " + path}, {"role": "user", "content": open(path).read()[:3000]}]
    body = json.dumps({"model": "gpt-5", "messages": history}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
"""


def _serve(listener: socket.socket) -> None:
    os.setsid()  # a real provider is elsewhere, so this one should not wait for the host's processors
    prefer_short_waits()
    whole, (piece, _, *ending) = model.chat("gpt-5", "an answer", True)
    piece, *ending = (
        f"data: {each if each == '[DONE]' else json.dumps(each)}\n\n".encode() for each in (piece, *ending)
    )

    async def answer(request: web.Request) -> web.StreamResponse:
        body = await request.read()
        if b'"stream": true' not in body and b'"stream":true' not in body:
            return web.json_response(whole)
        await (response := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        for _ in range(PIECES):
            await response.write(piece)
            await asyncio.sleep(PACE_SECONDS)
        await response.write_eof(b"".join(ending))
        return response

    application = web.Application(client_max_size=1 << 26)
    application.router.add_post("/v1/chat/completions", answer)
    web.run_app(application, sock=listener, print=None, access_log=None, loop=uvloop.new_event_loop())


@contextmanager
def provider(appliance: Appliance) -> Iterator[int]:
    """Yields its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := multiprocessing.Process(target=_serve, args=(listener,), daemon=True)).start()
        port = listener.getsockname()[1]
        options = ["--api=openai", f"--url=http://127.0.0.1:{port}", "--models=*", "--key-stdin"]
        appliance.cli("provider", "add", "p", *options, stdin=KEY)
        try:
            yield port
        finally:
            server.kill()


def from_a_sandbox(appliance: Appliance, **load: object) -> dict:
    return json.loads(appliance.exec(["python3", "-c", LOAD, json.dumps(load | {"port": 4000, "key": "none"})]).stdout)


def from_the_host(port: int, **load: object) -> dict:
    return json.loads(
        subprocess.check_output([sys.executable, "-c", LOAD, json.dumps(load | {"port": port, "key": KEY})])
    )


def calls(appliance: Appliance, peers: Peers) -> Figures:
    def take(names: list[str], **load: object) -> dict[str, list[dict]]:
        return interleave({name: partial(ways[name], **load) for name in names}, 3)

    def added(samples: dict[str, list[dict]], share: float) -> dict[str, list[float]]:
        times = {name: [each["times"][int(len(each["times"]) * share)] for each in samples[name]] for name in samples}
        return {name: [a - b for a, b in zip(times[name], times[DIRECT], strict=True)] for name in gateways}

    with provider(appliance) as port, ExitStack() as stack:
        ways = {US: partial(from_a_sandbox, appliance), DIRECT: partial(from_the_host, port)}
        if peers.litellm:
            proxy = litellm.proxy(appliance.new_folder(), f"http://127.0.0.1:{port}", KEY)
            ways[litellm.NAME] = partial(from_the_host, stack.enter_context(proxy))
        gateways = [name for name in ways if name != DIRECT]
        for name, streamed in ((name, streamed) for name in gateways for streamed in (False, True)):
            ways[name](size=2000, clients=32, streamed=streamed, count=32)  # both load things on first use

        for work, load, target in (
            ("2 KB", {"size": 2000}, 10),
            ("200 KB", {"size": 200_000}, 6),
            ("paced streams", {"size": 2000, "streamed": True}, 10),
        ):
            samples = take(gateways, clients=32, seconds=2, **load)
            rates = {name: [each["rate"] for each in rounds] for name, rounds in samples.items()}
            yield f"calls a second, 32 at once, {work}", compare(rates, litellm.NAME, target, rate=True)
        for kilobytes in (2, 200):
            samples = take(list(ways), size=kilobytes * 1000, count=200)
            for name, share in (("p50", 0.5), ("p99", 0.99)):
                yield f"added latency, {kilobytes} KB, {name}", compare(added(samples, share), litellm.NAME, 5)


def memory(appliance: Appliance) -> Figures:
    supervisor = psutil.Process(appliance.pid)

    def after(count: int) -> float:
        from_a_sandbox(appliance, size=2000, clients=32, count=count)
        return supervisor.memory_info().rss / 1e6

    appliance.run(appliance.scripted("try 1"))
    with provider(appliance):
        first, last = after(10_000), after(90_000)
        from_a_sandbox(appliance, size=200_000, clients=32, count=500)
    flat = verdict("within 5%", last < 1.05 * first)
    yield "the supervisor after 10,000 calls, and after 100,000", f"{first:.0f} MB and {last:.0f} MB; {flat}"
    time.sleep(1)
    load, size = supervisor.cpu_percent(10), supervisor.memory_info().rss / 1e6
    yield (
        "idle, after those and some of 200 KB",
        f"{size:.0f} MB, {load:.1f}% of a core; {verdict('150 MB and 1%', size < 150 and load < 1)}",
    )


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
