import asyncio
from dataclasses import replace

import pytest

from sandbox import pool as pooling
from sandbox.pool import Pool

GROUP = ("owner", "grader")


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
    groups = (GROUP, ("owner", "candidate"))
    first = [await pool.take(spec, group) for group in groups]
    ready = await spares(pool)
    second = [await pool.take(spec, group) for group in groups]
    assert second == ready
    assert len({each.name for each in first + second}) == 4
    for each in first + second:
        pool.discard(each)


async def test_a_spare_that_has_died_is_not_given_out(pool, spec):
    pool.discard(await pool.take(spec, GROUP))
    [spare] = await spares(pool)
    spare.kill("stopped")
    taken = await pool.take(spec, GROUP)
    assert taken.alive
    pool.discard(taken)


async def test_spares_are_bounded_in_number_and_in_time(pool, sandboxes, spec, monkeypatch):
    monkeypatch.setattr(pooling, "SPECS_PER_GROUP", 1)
    for seconds in (10, 20):
        pool.discard(await pool.take(last := replace(spec, limits=replace(spec.limits, time=seconds)), GROUP))
    assert [each.spec for each in await spares(pool)] == [last]

    monkeypatch.setattr(pooling, "IDLE_SECONDS", 0.01)
    pool.discard(await pool.take(last, GROUP))
    await asyncio.sleep(0.02)
    await pool.settle()
    assert not await containers(sandboxes)
