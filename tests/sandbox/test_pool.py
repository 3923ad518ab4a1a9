import asyncio
from dataclasses import replace

import pytest

from sandbox import pool as pooling
from sandbox.pool import Pool

SHELF = ("owner", "grader")


@pytest.fixture
async def pool(sandboxes):
    yield (pool := Pool(sandboxes))
    await pool.close()


async def containers(sandboxes):
    engine = sandboxes.engine
    return await engine.daemon.call(engine.daemon.owned_by, engine.owner)


async def spares(pool):
    return [await spare.made for spare in list(pool._spares.values())]


async def test_each_shelf_keeps_a_spare_that_is_given_out_once(pool, spec):
    shelves = (SHELF, ("owner", "candidate"))
    first = [await pool.take(spec, shelf) for shelf in shelves]
    ready = await spares(pool)
    second = [await pool.take(spec, shelf) for shelf in shelves]
    assert second == ready and len({each.name for each in first + second}) == 4
    for each in first + second:
        pool.discard(each)


async def test_a_spare_that_has_died_is_not_given_out(pool, spec):
    pool.discard(await pool.take(spec, SHELF))
    [spare] = await spares(pool)
    spare.kill("stopped")
    taken = await pool.take(spec, SHELF)
    assert taken.alive
    pool.discard(taken)


async def test_spares_are_bounded_in_number_and_in_time(pool, sandboxes, spec, monkeypatch):
    monkeypatch.setattr(pooling, "SPECS_PER_SHELF", 1)
    for seconds in (10, 20):
        pool.discard(await pool.take(last := replace(spec, limits=replace(spec.limits, time=seconds)), SHELF))
    assert [each.spec for each in await spares(pool)] == [last]

    monkeypatch.setattr(pooling, "IDLE_SECONDS", 0.01)
    pool.discard(await pool.take(last, SHELF))
    await asyncio.sleep(0.02)
    await pool.settle()
    assert not await containers(sandboxes)
