import sqlite3
from contextlib import closing

import pytest

from appliance.errors import Failure
from appliance.ledger import schema
from appliance.ledger.reader import DATABASE, Reader
from appliance.ledger.verify import verify_home
from appliance.ledger.writer import Fact, Ledger
from appliance.turns.events import MailSent


def edit(folder, script):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript(script)


def dump(folder):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        return [*database.execute("PRAGMA user_version"), *database.iterdump()]


@pytest.fixture
async def older(tmp_path):
    """A ledger that lacks a table, has one too many, and has one with other columns."""
    with closing(Ledger(tmp_path, tmp_path)) as ledger:
        await ledger.append(Fact(MailSent(to="hello", kind="k", text="hello"), "test", blobs={"log": b"x"}))
    edit(
        tmp_path,
        """DROP TABLE shape; DROP TABLE halts; CREATE TABLE gone (a); ALTER TABLE mail DROP COLUMN text;
        PRAGMA user_version = 2""",
    )
    return tmp_path


async def test_older_tables_are_read_without_changing_them(older):
    before, reader = dump(older), Reader.snapshot(older)
    assert reader.value("SELECT text FROM mail") == "hello"
    assert verify_home(reader).ok
    assert dump(older) == before


async def test_an_upgrade_rebuilds_the_tables_once_and_keeps_every_signed_event(older):
    reader = Reader.snapshot(older)
    lines, checkpoint = list(reader.lines()), reader.checkpoint()
    Ledger(older, older).close()
    with closing(Ledger(older, older)) as ledger:
        assert list(ledger.lines())[:-1] == lines
        assert ledger.event(3)["data"] == {"format": schema.FORMAT, "from": 2}
        assert ledger.value("SELECT text FROM mail") == "hello"
        assert verify_home(ledger, since=checkpoint).ok
        assert not ledger.value("SELECT 1 FROM sqlite_schema WHERE name = 'gone'")


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("UPDATE events SET line = CAST(replace(line, 'hello', 'howdy') AS BLOB)", "events were changed"),
        ("UPDATE events SET line = x'7b' WHERE seq = 2", "event 2 is damaged"),
        ("UPDATE head SET checkpoint = ''", "checkpoint is wrong"),
    ],
)
async def test_an_upgrade_that_fails_changes_nothing(older, script, problem):
    edit(older, script)
    before = dump(older)
    with pytest.raises(Failure, match=problem):
        Ledger(older, older)
    assert dump(older) == before
