import asyncio

import pytest

from sandbox.errors import LaunchRefused
from sandbox.headroom import Headroom


async def test_launches_queue_rather_than_overcommit():
    headroom, peaks = Headroom(100), []

    async def launch():
        async with headroom.reserve(40):
            peaks.append(headroom.reserved)
            await asyncio.sleep(0.01)

    await asyncio.gather(*(launch() for _ in range(6)))
    assert (len(peaks), max(peaks), headroom.reserved) == (6, 80, 0)


async def test_agents_leave_room_for_their_graders():
    headroom = Headroom(100)
    async with headroom.reserve(40, leaving=40):
        second = asyncio.create_task(headroom.reserve(40, leaving=40).__aenter__())
        async with asyncio.timeout(1), headroom.reserve(40):
            await asyncio.sleep(0.01)
            assert headroom.waiting == 1
        second.cancel()


async def test_what_can_never_fit_is_refused():
    with pytest.raises(LaunchRefused, match=r"lower limits\.memory"):
        await Headroom(100).reserve(101).__aenter__()
