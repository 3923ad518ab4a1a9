"""The one stream that carries all of a pod's sockets."""

import asyncio
import random
import socket
from contextlib import asynccontextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.background import cancel_all
from sandbox.guest import mux
from sandbox.guest.mux import Mux


@asynccontextmanager
async def joined(serve, piece=1 << 20):
    """Yields a function that connects to `serve` at the far end. The stream arrives in pieces of any size."""
    tasks = []

    async def accepted(name, connection):
        await serve(name, *await asyncio.open_connection(sock=connection))

    async def carry(source, sink):
        while data := await source.outgoing():
            for at in range(0, len(data), piece):
                sink.feed(data[at : at + piece])

    async def connect(name):
        ours, theirs = socket.socketpair()
        near.connect(name, theirs)
        return await asyncio.open_connection(sock=ours)

    near, far = Mux(None, 0), Mux(lambda *given: tasks.append(asyncio.create_task(accepted(*given))), 1)
    tasks += [asyncio.create_task(carry(*ends)) for ends in ((near, far), (far, near))]
    yield connect
    near.close()
    far.close()
    await cancel_all(tasks)


async def echo(name, reader, writer):
    if name == "deaf":
        await asyncio.Future()
    writer.write(name.encode() + await reader.read())
    writer.close()


@settings(max_examples=25)
@given(st.lists(st.integers(0, 3 * mux.WINDOW), max_size=4), st.integers(100, 100_000))
def test_each_connection_carries_its_own_bytes_and_its_end(sizes, piece):
    async def one(connect, name, size):
        (reader, writer), data = await connect(name), random.Random(size).randbytes(size)
        writer.write(data)
        writer.write_eof()
        assert await reader.read() == name.encode() + data
        writer.close()

    async def main():
        async with joined(echo, piece) as connect:
            await asyncio.gather(*(one(connect, str(at), size) for at, size in enumerate(sizes)))

    asyncio.run(main())


async def test_a_connection_that_is_not_read_holds_up_only_its_own_writer():
    async with joined(echo) as connect:
        _, blocked = await connect("deaf")
        blocked.write(bytes(32 << 20))
        for _ in range(200):
            reader, writer = await connect("other")
            writer.write_eof()
            assert await reader.read() == b"other"
            writer.close()
        assert blocked.transport.get_write_buffer_size() > 28 << 20


def frame(number, kind, payload=b""):
    return mux.HEADER.pack(number, kind, len(payload)) + payload


@pytest.mark.parametrize(
    "stream",
    [
        mux.HEADER.pack(1, mux.DATA, 1 << 30),
        frame(1, mux.OPEN) * 2,
        frame(1, mux.OPEN) + frame(1, mux.DATA, bytes(mux.CHUNK)) * 10,
    ],
    ids=["a huge frame", "a channel twice", "past the window"],
)
async def test_a_peer_that_breaks_the_rules_is_cut_off(stream):
    end = Mux(lambda _, connection: connection.close(), 0)
    with pytest.raises(ValueError, match="the other end"):
        end.feed(stream)
    end.close()


@given(st.lists(st.builds(frame, st.integers(0, 3), st.integers(0, 3), st.binary(max_size=4)) | st.binary(max_size=9)))
def test_any_stream_leaves_nothing_running_once_it_is_closed(pieces):
    async def main():
        end = Mux(lambda _, connection: connection.close(), 0)
        with suppress(ValueError):
            for piece in pieces:
                end.feed(piece)
                await asyncio.sleep(0)
        end.close()
        for _ in range(10):
            await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
