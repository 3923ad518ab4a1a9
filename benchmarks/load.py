"""Calls a gateway and prints how long each call took. Its argument is a JSON object of `measure`'s parameters.

Each request resends the same history with one new message, as a conversation does.
"""

import asyncio
import json
import os
import sys
import time


async def call(reader, writer, request, streamed):
    writer.write(request)
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    assert head.split()[1] == b"200", head
    if streamed:
        assert b"[DONE]" in await reader.readuntil(b"\r\n0\r\n\r\n")
    else:
        assert b"an answer" in await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))


async def measure(port, key, size, clients=1, streamed=False, seconds=3600, count=1 << 30):
    history = [{"role": "user", "content": os.urandom(500).hex()} for _ in range(size // 1000 - 1)]
    start = json.dumps({"model": "gpt-5", "stream": streamed, "messages": history})[:-2].encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {key}\r\n"
    head += "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    times, began = [], time.perf_counter()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        while len(times) < count and time.perf_counter() < began + seconds:
            body = start + b', {"role": "user", "content": "%s"}]}' % os.urandom(500).hex().encode()
            request, asked = (head % len(body)).encode() + body, time.perf_counter()
            await call(reader, writer, request, streamed)
            times.append(time.perf_counter() - asked)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return {"times": sorted(times), "rate": len(times) / (time.perf_counter() - began)}


print(json.dumps(asyncio.run(measure(**json.loads(sys.argv[1])))))
