import asyncio

from appliance import background
from appliance.background import Background


async def test_a_task_that_dies_is_logged_restarted_and_reported(monkeypatch, caplog):
    monkeypatch.setattr(background, "FIRST_PAUSE_SECONDS", 0.001)
    tasks, starts, is_back = Background(), [], asyncio.Event()

    async def publish():
        starts.append(None)
        if len(starts) == 1:
            raise KeyError("a secret")
        if len(starts) == 2:
            raise asyncio.CancelledError  # as when something that it awaits is cancelled
        is_back.set()
        await asyncio.Future()

    task = tasks.start("publisher", publish)
    await asyncio.wait_for(is_back.wait(), 5)
    assert tasks.restarts == {"publisher": 2}
    assert "KeyError" in caplog.text
    [problem] = tasks.problems()
    assert "`publisher` died" in problem

    monkeypatch.setattr(background, "RECOVERED_SECONDS", 0)
    assert tasks.problems() == []
    await tasks.close()
    assert task.cancelled()
    assert len(starts) == 3


async def test_a_task_that_returns_is_done():
    tasks = Background()
    await tasks.start("once", lambda: asyncio.sleep(0))
    await asyncio.sleep(0)
    assert (tasks.running, tasks.restarts) == (0, {})
