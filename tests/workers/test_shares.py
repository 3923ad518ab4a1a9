"""P13: no payer takes another's turn at the workers."""

import asyncio
import random

from appliance.workers.shares import Shares


class Jobs:
    def __init__(self):
        self.shares = Shares(4, 4)
        self.tasks = []
        self.running = {}

    async def add(self, *payers):
        self.tasks += [asyncio.create_task(self._hold(payer)) for payer in payers]
        await self.settle()

    async def _hold(self, payer):
        async with self.shares.slot(payer):
            self.running[asyncio.current_task()] = payer
            try:
                await asyncio.Event().wait()
            finally:
                del self.running[asyncio.current_task()]

    async def settle(self):
        for _ in range(3):
            await asyncio.sleep(0)


async def test_a_quiet_payer_starts_at_once_however_much_others_have_queued():
    jobs = Jobs()
    await jobs.add(*["a/x", "b/x", "c/x"] * 50)
    await jobs.add("quiet/x", "a/y")
    assert {"quiet/x", "a/y"} <= set(jobs.running.values())


async def test_work_with_many_agents_gets_at_most_half_the_slots():
    jobs = Jobs()
    await jobs.add(*(f"crowd/{number}" for number in range(50)))
    assert len(jobs.running) == 4


async def test_a_free_slot_goes_to_the_work_that_has_had_least():
    jobs = Jobs()
    await jobs.add(*["a/x"] * 20, *["b/x"] * 20)
    await jobs.add("c/x", "c/x")
    for task, payer in list(jobs.running.items()):
        if payer != "c/x":
            task.cancel()
    await jobs.settle()
    assert sorted(jobs.running.values()) == ["a/x", "b/x", "c/x", "c/x"]


async def test_no_order_of_cancellations_loses_a_slot():
    chance = random.Random(1)
    jobs = Jobs()
    await jobs.add(*(f"{chance.randrange(5)}/{chance.randrange(3)}" for _ in range(200)))
    for task in chance.sample(jobs.tasks, len(jobs.tasks)):
        task.cancel()
        if chance.random() < 0.5:
            await asyncio.sleep(0)
        assert jobs.shares.busy <= 8
    await asyncio.wait(jobs.tasks)
    assert jobs.shares.busy == 0
    assert jobs.shares.waiting == 0
