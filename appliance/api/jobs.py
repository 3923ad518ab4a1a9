"""What routes leave to the workers."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVarTuple

from appliance import workers

Arguments = TypeVarTuple("Arguments")


async def pieces(function: Callable[[*Arguments], Iterator[bytes]], *arguments: *Arguments) -> AsyncIterator[bytes]:
    """Return a body that a worker makes. This waits for the first piece, so that an early failure has a status."""

    async def body() -> AsyncIterator[Any]:
        async with workers.stream(function, *arguments, limits=workers.BULK) as stream:
            first = await anext(stream, b"")
            yield None
            yield first
            async for piece in stream:
                yield piece

    started = body()
    await anext(started)
    return started
