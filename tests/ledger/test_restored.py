"""A restore changes the log's origin, and must not become a way to forge it or to cut it short unseen."""

from contextlib import closing

import pytest

from appliance.ledger.events import LedgerRestored
from appliance.ledger.verify import verify_home
from appliance.ledger.writer import Fact, Ledger
from tests.support.events import Noted

NOTE = Fact(Noted(), "test")


@pytest.fixture
async def original(tmp_path):
    """A copy of it, two events long, is in `copy`."""
    with closing(Ledger(tmp_path, tmp_path)) as ledger:
        await ledger.append(NOTE)
        (tmp_path / "copy").mkdir()
        ledger.database.execute("VACUUM INTO ?", (str(tmp_path / "copy/ledger.db"),))
        yield ledger


async def test_with_its_key_a_restored_log_verifies_as_before_and_is_halted(original, tmp_path):
    with closing(Ledger(tmp_path / "copy", tmp_path, restorer="test")) as restored:
        await restored.append(NOTE)
        report = verify_home(restored, original.public_key(), original.checkpoint() + restored.checkpoint())
        assert report.ok
        assert report.origin not in original.checkpoint()
        assert "event 3 restored" in report.warnings[0]
        assert restored.event(3)["data"]["checkpoint"] == original.checkpoint()
        assert restored.value("SELECT scope FROM halts") == "*"


async def test_without_its_key_a_restored_log_is_not_trusted_under_the_old_one(original, tmp_path):
    with closing(Ledger(tmp_path / "copy", tmp_path / "no keys", restorer="test")) as restored:
        assert "event 3 restored it under a new key" in verify_home(restored, original.public_key()).problem
        report = verify_home(restored, restored.public_key(), original.checkpoint())
        assert report.ok
        assert "did not endorse" in report.warnings[0]


async def test_a_kept_checkpoint_shows_what_a_restore_lost(original, tmp_path):
    kept = original.checkpoint()
    await original.append(NOTE, NOTE)
    with closing(Ledger(tmp_path / "copy", tmp_path, restorer="test")) as restored:
        assert "lacks events up to 4" in verify_home(restored, since=kept + original.checkpoint()).problem


async def test_a_restore_must_cite_the_events_before_it(original):
    stale = original.checkpoint()
    await original.append(NOTE)
    data = original.event(1)["data"] | {"checkpoint": stale}
    await original.append(Fact(LedgerRestored(**data), "test"))
    assert "event 4 cites a checkpoint of other events" in verify_home(original).problem


async def test_every_checkpoint_in_a_file_is_checked(original, tmp_path):
    first = original.checkpoint()
    with closing(Ledger(tmp_path / "copy", tmp_path)) as fork:
        await fork.append(Fact(Noted(text="other"), "test"))
        forked = fork.checkpoint()
    await original.append(NOTE, NOTE)
    assert verify_home(original, since=f"\n{first}\n{original.checkpoint()}").ok
    assert verify_home(original, since=first + forked + original.checkpoint()).seq == 3
    assert not verify_home(original, since="").ok
