"""P13: the loop neither waits for the ledger's disk nor works through a large body."""

import asyncio
import os
import random
import threading
from contextlib import closing

import pytest

from appliance.ledger import blobs, disk, writer
from appliance.ledger.events import BlobsPurged
from appliance.ledger.verify import verify_home
from appliance.ledger.writer import Fact, Ledger, LedgerError
from appliance.work import retention
from tests.support.events import Noted


@pytest.fixture
def ledger(tmp_path):
    with closing(Ledger(tmp_path, tmp_path)) as opened:
        yield opened


def note(name, **kept):
    return Fact(Noted(id=name), "test", blobs=kept)


def body(seed, size=1_500_000):
    return random.Random(seed).randbytes(size)


async def test_nothing_is_acknowledged_or_published_before_the_disk_has_it(ledger, monkeypatch):
    disk_is_done = threading.Event()
    monkeypatch.setattr(os, "fdatasync", lambda _: disk_is_done.wait(10))
    before = ledger.checkpoint(), ledger.committed
    first = ledger.append(note("first"))
    await asyncio.sleep(0.02)
    second = ledger.append(note("second"))
    await asyncio.sleep(0.02)
    assert [event["data"]["id"] for event in ledger.events(kind="noted")] == ["first", "second"]
    assert not first.done()
    assert (ledger.checkpoint(), ledger.committed) == before
    disk_is_done.set()
    await asyncio.gather(first, second)
    assert ledger.committed == before[1] + 2


async def test_nothing_is_built_on_a_failed_sync(ledger, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", lambda _: os.fsync(10**6))
        with pytest.raises(LedgerError, match="cannot be written"):
            await ledger.append(note("first"))
    with pytest.raises(LedgerError, match="restart"):
        await ledger.append(note("second"))


async def test_the_log_stays_short_under_steady_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "LOG_BYTES", 1 << 20)
    monkeypatch.setattr(writer, "PRAGMAS", f"{writer.PRAGMAS}; PRAGMA journal_size_limit = {1 << 20}")

    async def write(name):
        for number in range(40):
            await ledger.append(note(f"{name}-{number}", log=os.urandom(50_000)))
            assert (tmp_path / "ledger.db-wal").stat().st_size < 3 << 20
            await asyncio.sleep(number % 3 / 1000)

    with closing(Ledger(tmp_path, tmp_path)) as ledger:
        await asyncio.gather(*map(write, "abc"))
        report = verify_home(ledger)
    assert report.ok
    assert report.blobs == 120


async def test_a_large_body_is_compressed_elsewhere_and_stored_once(ledger, monkeypatch):
    sizes = []
    compress = blobs._compress
    monkeypatch.setattr(blobs, "_compress", lambda data: sizes.append(len(data)) or compress(data))
    for name, content in (("first", body(1)), ("second", body(1) + b"more")):
        await ledger.append(note(name, request=await ledger.keep(content)))
        assert ledger.blobs_of(name) == {"request": content}
    assert sum(sizes) < 1000
    assert ledger.value("SELECT sum(length(data)) FROM chunks") < 2_000_000


async def test_a_purge_spares_what_is_stored_while_it_works(ledger, tmp_path):
    small = body(3, 9000)
    await ledger.append(note("old", a=body(1), b=body(2), c=small))
    in_hand = await ledger.keep(body(1) + bytes(300_000))
    purge = asyncio.create_task(retention.purge(ledger, "test", subject="old"))
    delete, late = blobs.delete, []

    def delete_after_a_store(digests, chunks, database):
        delete(digests, chunks, database)
        if not late:  # the blobs have gone, and their chunks are listed to go next
            asyncio.get_running_loop().call_soon(lambda: late.append(ledger.append(note("new", c=small))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blobs, "delete", delete_after_a_store)
        await purge
    await ledger.append(note("kept", a=in_hand))
    assert ledger.blobs_of("new") == {"c": small}
    assert verify_home(ledger).ok
    assert not any(body(2)[5000:5050] in path.read_bytes() for path in tmp_path.glob("ledger.db*"))


async def test_a_large_purge_is_recorded_in_slices(ledger, monkeypatch):
    monkeypatch.setattr(retention, "SLICE", 3)
    with monkeypatch.context() as patch:
        for number in range(10):
            patch.setattr(writer, "timestamp", lambda number=number: f"2020-01-01T00:00:0{number}Z")
            await ledger.append(note(f"old-{number}", log=b"%d" % number))
    await ledger.append(note("new", log=b"new"))
    assert await retention.purge(ledger, "test", older_than=3600) == 10
    assert [event["data"]["count"] for event in ledger.events(kind="blobs.purged")] == [4, 4, 2]
    assert ledger.value("SELECT count(*) FROM blobs") == 1


async def test_a_purge_that_was_cut_short_is_finished_by_the_next(ledger):
    await ledger.append(note("old", log=b"secret"))
    await ledger.append(Fact(BlobsPurged(id="old", count=1), "test"))
    await retention.purge(ledger, "test", subject="nothing")
    assert ledger.value("SELECT count(*) FROM chunks") == 0
    assert ledger.setting("unswept") is None
