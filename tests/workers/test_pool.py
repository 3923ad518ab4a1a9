"""P13: jobs are limited, keyless and cancellable, and what they return is only data."""

import asyncio
import os
import pickle
from pathlib import Path

import psutil
import pytest

from appliance import workers
from appliance.errors import NotFound
from appliance.workers import Folders, Limits, TooCostly, wire
from appliance.workers.dispatch import Pool
from appliance.workers.wire import WorkerError
from tests.workers import jobs


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    root = tmp_path_factory.mktemp("home")
    (root / "keys").mkdir()
    (root / "keys/key").write_text("canary")
    return root


@pytest.fixture(scope="module")
def pool(home):
    started = Pool()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROVIDER_KEY", "canary")
        started.start(Folders((home / "keys",), (home / "runs",), home / "scratch"))
    yield started
    started.close()


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


async def test_a_result_comes_back_with_its_types(pool):
    parcel = jobs.Parcel(Path("/a"), {"\udcff": (1, b"\xff" * 3_000_000), "b": (2, b"")}, {"end": [1.5, None]})
    assert await pool.run(jobs.echo, parcel) == parcel


async def test_failures_keep_their_kind(pool):
    with pytest.raises(NotFound, match="no such thing"):
        await pool.run(jobs.missing)
    with pytest.raises(FileNotFoundError) as raised:
        await pool.run(jobs.read, "/nonexistent")
    assert raised.value.filename == "/nonexistent"


@pytest.mark.parametrize("job", [(jobs.spin,), (jobs.sleep,), (jobs.allocate, 1 << 30)])
async def test_a_job_is_ended_at_its_limits_and_the_next_one_runs(pool, job):
    with pytest.raises(TooCostly):
        await pool.run(*job, limits=Limits(0.05, 512 << 20))
    assert await pool.run(jobs.allocate, 10) == 10


async def test_cancelling_a_job_kills_its_worker(pool, home):
    marker = home / "scratch/spinning"
    job = asyncio.create_task(pool.run(jobs.spin, marker))
    while not marker.exists() or not marker.read_text():
        await asyncio.sleep(0.01)
    job.cancel()
    await asyncio.wait([job])
    assert has_ended(int(marker.read_text()))
    assert pool.shares.busy == 0


async def test_a_worker_cannot_reach_the_keys(pool, home):
    assert "canary" not in (await pool.run(jobs.environment)).values()
    (home / "runs/link").symlink_to(home / "keys/key")
    for path in (home / "keys/key", home / "runs/link", f"/proc/{os.getpid()}/environ"):
        with pytest.raises(PermissionError):
            await pool.run(jobs.read, path)


async def test_a_worker_reads_new_files_and_writes_only_in_its_folders(pool, home):
    await pool.run(jobs.write, home / "runs/file")
    (home / "new").write_text("new")
    assert await pool.run(jobs.read, home / "new") == b"new"
    with pytest.raises(PermissionError):
        await pool.run(jobs.write, home / "new")


async def test_an_answer_is_never_unpickled_and_must_have_its_type(pool, home):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(home / "sprung"),)

    trap = pickle.dumps(Trap())
    for answer in (wire.HEADING.pack(0, b"", len(trap), 0) + trap, wire.HEADING.pack(0, b"", 1 << 40, 0)):
        with pytest.raises(WorkerError):
            await pool.run(jobs.forge, answer)
    assert not (home / "sprung").exists()
    with pytest.raises(WorkerError, match="malformed"):
        await pool.run(jobs.lie)


async def test_a_worker_serves_one_piece_of_work():
    async def pid_for(payer):
        workers.charge_to(payer)
        return await workers.run(jobs.pid)

    first = await pid_for("run-1/a")
    assert await pid_for("run-2/a") != first
    assert await pid_for("run-1/b") == first


async def test_a_stream_holds_no_slot_between_items_and_ends_when_it_is_left(pool):
    async with pool.stream(jobs.count, 5) as items:
        _, pid = await anext(items)
        assert pool.shares.busy == 0
    assert has_ended(pid)
    seen = []
    with pytest.raises(NotFound, match="that was all"):
        async with pool.stream(jobs.count, 3) as items:
            async for number, _ in items:
                seen.append(number)
    assert seen == [0, 1, 2]


async def test_the_parent_is_started_again_after_it_is_killed(pool):
    worker = await pool.run(jobs.pid)
    parent = psutil.Process(worker).parent()
    parent.kill()
    while not has_ended(worker) or not has_ended(parent.pid):
        await asyncio.sleep(0.01)
    assert await pool.run(jobs.pid) != worker
