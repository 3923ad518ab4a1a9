import asyncio
import json
import random
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import NoEncryption, PrivateFormat
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import BadInput, Failure
from appliance.launch.events import SandboxEnded
from appliance.ledger import blobs, keys, merkle, schema
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.events import Event, KeyRotated, TextsPurged
from appliance.ledger.export import export
from appliance.ledger.reader import Reader
from appliance.ledger.verify import verify_export, verify_home
from appliance.ledger.writer import Fact, Ledger, LedgerError
from appliance.work import retention
from tests.support.events import Noted

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PUBLIC = keys.to_pem(KEY.public_key())


def note(number, **blobs):
    return Fact(Noted(id=f"note-{number}", text=f"text {number}"), "test", blobs=blobs)


@pytest.fixture
async def ledger(tmp_path):
    (tmp_path / keys.CURRENT).write_bytes(KEY.private_bytes(keys.PEM, PrivateFormat.PKCS8, NoEncryption()))
    with closing(Ledger(tmp_path, tmp_path)) as opened:
        await opened.append(*(note(number, log=b"log %d" % number) for number in range(2, 11)))
        yield opened


def rfc_6962(leaves):
    if len(leaves) < 2:
        return sha256(b"".join(b"\0" + leaf for leaf in leaves)).digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + rfc_6962(leaves[:split]) + rfc_6962(leaves[split:])).digest()


@given(st.lists(st.binary(max_size=3), max_size=70))
def test_the_root_is_that_of_rfc_6962(leaves):
    tree = merkle.Tree()
    for leaf in leaves:
        tree.add(merkle.leaf_hash(leaf))
    assert tree.root() == rfc_6962(leaves)


@given(st.integers(0, 200), st.characters())
def test_no_edit_makes_a_checkpoint_say_something_else(at, character):
    checkpoint = Checkpoint("origin", 12, bytes(32))
    signed = checkpoint.sign(KEY)
    try:
        assert Checkpoint.open(signed[:at] + character + signed[at + 1 :], KEY.public_key()) == checkpoint
    except ValueError as error:
        assert "checkpoint" in str(error) or "signature" in str(error)


async def test_an_export_verifies_and_says_what_it_could_not_check(ledger, tmp_path):
    export(ledger, tmp_path / "out", bodies=False)
    report = verify_export(tmp_path / "out")
    assert report.ok
    assert report.events == 10
    assert "the key came with the log" in report.warnings[0]
    assert "blobs were not checked" in report.warnings[1]
    assert not verify_export(tmp_path / "out", keys.to_pem(Ed25519PrivateKey.generate().public_key())).ok
    with pytest.raises(BadInput):
        export(ledger, tmp_path / "out", bodies=False)


def relinked(lines):
    for at in range(1, len(lines)):
        event = json.loads(lines[at]) | {"seq": at + 1, "prev": merkle.leaf_hash(lines[at - 1]).hex()}
        lines[at] = json.dumps(event, separators=(",", ":")).encode()
    return lines


@pytest.mark.parametrize(
    ("tamper", "seq"),
    [
        (lambda lines: [line.replace(b"text 4", b"text 0") for line in lines], 4),
        (lambda lines: [line.replace(b"text 10", b"text 11") for line in lines], 10),
        (lambda lines: lines[:5] + lines[6:], 6),
        (lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]], 3),
        (lambda lines: [*lines[:7], lines[6], *lines[7:]], 8),
        (lambda lines: lines[:8], 9),
        (lambda lines: [*lines[:4], b"{", *lines[5:]], 5),
        (lambda lines: relinked([line.replace(b"text 4", b"text 0") for line in lines]), 10),
    ],
    ids=["change", "change to the last", "gap", "reordering", "repeat", "truncation", "damage", "rewrite"],
)
async def test_tampering_is_detected_and_located(ledger, tmp_path, tamper, seq):
    export(ledger, out := tmp_path / "out", bodies=True)
    (out / "events.jsonl").write_bytes(b"\n".join(tamper(list(ledger.signed_lines()))) + b"\n")
    report = verify_export(out, PUBLIC)
    assert (report.ok, report.cause, report.seq) == (False, "tampered", seq)


async def test_an_unsigned_tail_is_pointed_out(ledger, tmp_path):
    export(ledger, out := tmp_path / "out", bodies=True)
    lines = list(ledger.lines())
    (out / "events.jsonl").write_bytes(b"\n".join(relinked([*lines, lines[-1]])))
    report = verify_export(out, PUBLIC)
    assert report.unsigned == 1
    assert "unsigned" in report.warnings[0]


async def test_a_kept_checkpoint_exposes_rollback_and_a_fork(ledger, tmp_path):
    (tmp_path / "copy").mkdir()
    ledger.database.execute("VACUUM INTO ?", (str(tmp_path / "copy/ledger.db"),))
    early = ledger.checkpoint()
    await ledger.append(note(11))
    assert verify_home(ledger, PUBLIC, early).ok
    with closing(Ledger(tmp_path / "copy", tmp_path)) as rolled_back:
        assert "the log ends at event 10" in verify_home(rolled_back, PUBLIC, ledger.checkpoint()).problem
        await rolled_back.append(note(99), note(100))
        assert verify_home(rolled_back, PUBLIC).ok
        assert verify_home(rolled_back, PUBLIC, ledger.checkpoint()).seq == 11


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (
            "UPDATE blob_uses SET subject = 'x' WHERE seq = 3",
            "intact, but the table blob_uses differs from the events at 3",
        ),
        ("INSERT INTO halts VALUES ('x', 'y')", "table halts"),
        ("UPDATE events SET type = 'hidden' WHERE seq = 5", "event 5 does not match its entry in the index"),
        ("UPDATE chunks SET data = (SELECT data FROM chunks WHERE id = 1) WHERE id = 2", "was changed"),
        ("UPDATE chunks SET data = x'00' WHERE id = 2", "was changed"),
        ("DELETE FROM blobs", "is missing"),
    ],
)
async def test_verification_covers_blobs_and_tables(ledger, statement, problem):
    assert verify_home(ledger).ok
    ledger.database.execute(statement)
    assert problem in verify_home(ledger).problem


async def test_either_key_verifies_a_log_across_a_rotation_even_one_that_a_crash_cut_short(ledger, tmp_path):
    early, old = ledger.checkpoint(), (tmp_path / keys.CURRENT).read_bytes()
    ledger.rotate_key("test")
    await ledger.append(note(12))
    assert ledger.public_key() != PUBLIC
    assert verify_home(ledger, PUBLIC, early).ok
    assert verify_home(ledger, ledger.public_key(), early).ok
    (tmp_path / keys.CURRENT).replace(tmp_path / keys.NEXT)
    (tmp_path / keys.CURRENT).write_bytes(old)
    with closing(Ledger(tmp_path, tmp_path)) as reopened:
        await reopened.append(note(13))
        assert verify_home(reopened, PUBLIC).ok
        assert (tmp_path / keys.CURRENT).read_bytes() != old


async def test_a_key_cannot_bring_itself_in(ledger):
    ledger.key = Ed25519PrivateKey.generate()
    public = keys.to_pem(ledger.key.public_key())
    endorsement = ledger.key.sign(keys.handover(ledger._previous, public)).hex()
    await ledger.append(Fact(KeyRotated(key=public, endorsement=endorsement), "test"))
    assert verify_home(ledger, PUBLIC).seq == 11


async def test_an_edited_ledger_is_not_signed_again(ledger, tmp_path):
    ledger.database.execute("DELETE FROM events WHERE seq = 10")
    with pytest.raises(Failure, match="checkpoint is wrong"):
        Ledger(tmp_path, tmp_path)


async def test_a_newer_format_is_refused(ledger, tmp_path):
    ledger.database.execute("PRAGMA user_version = 99")
    for open_it in (lambda: Ledger(tmp_path, tmp_path), lambda: Reader.snapshot(tmp_path)):
        with pytest.raises(Failure, match="format 99"):
            open_it()


async def test_a_bad_append_takes_nothing_else_with_it(ledger):
    bad = Fact(SandboxEnded(id="half \ud800 a character", cause="exit"), "test")
    results = await asyncio.gather(
        ledger.append(note(11)), ledger.append(note(12), bad), ledger.append(note(13)), return_exceptions=True
    )
    assert [type(each) for each in results] == [type(None), LedgerError, type(None)]
    assert [event["data"]["id"] for event in ledger.events(after=10)] == ["note-11", "note-13"]
    assert verify_home(ledger).ok


async def test_a_full_disk_refuses_the_append_and_corrupts_nothing(ledger, tmp_path):
    ledger.database.execute(f"PRAGMA max_page_count = {ledger.value('PRAGMA page_count') + 4}")
    with pytest.raises(LedgerError, match="full"):
        await ledger.append(note(11, log=random.Random(0).randbytes(1 << 20)))
    assert not (tmp_path / "reserve").stat().st_size
    await ledger.append(note(12))
    assert verify_home(ledger).events == 11


@given(st.lists(st.sampled_from([b"}", b",", b" ", b"x" * 1500]), max_size=30).map(b"".join))
def test_chunks_add_up_to_the_blob(content):
    assert b"".join(blobs.split(content)) == content


async def test_a_resent_history_is_stored_once_and_survives_a_partial_purge(ledger, tmp_path):
    rng, history, bodies = random.Random(0), [], []
    for number in range(100):
        history.append({"role": "user", "content": rng.randbytes(700).hex()})
        bodies.append(json.dumps({"messages": history, "last": number}).encode())
        await ledger.append(note(100 + number, request=bodies[-1]))
    assert ledger.value("SELECT sum(length(data)) FROM chunks") < 0.05 * sum(map(len, bodies))
    assert await retention.purge(ledger, "test", subject="note-150") == 1
    assert ledger.blobs_of("note-150") == {}
    assert ledger.blobs_of("note-151") == {"request": bodies[51]}
    assert verify_home(ledger).ok
    with pytest.raises(sqlite3.OperationalError):
        Reader.snapshot(tmp_path).database.execute("DELETE FROM events")


async def test_an_event_of_no_known_type_is_refused(ledger):
    class Nameless(Event):
        pass

    for event in ("mail.snet", Nameless()):
        with pytest.raises(LedgerError, match="known type"):
            await ledger.append(Fact(event, "test"))
    assert verify_home(ledger).events == 10


async def test_an_event_that_the_tables_cannot_take_is_not_called_tampering(ledger, tmp_path, monkeypatch):
    export(ledger, out := tmp_path / "out", bodies=True)
    monkeypatch.setitem(schema.EFFECTS, "noted", ["INSERT INTO halts (renamed) VALUES (:id)"])
    report = verify_export(out, PUBLIC)
    assert report.ok
    assert "cannot make its tables from event 2" in report.warnings[0]
    assert verify_home(ledger).cause == "tables"


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE texts SET content = CAST(replace(content, 'hunter2', 'hunter3') AS BLOB)", "were changed"),
        ("DELETE FROM texts", "are missing"),
        ("UPDATE texts SET work = 'x'", "are filed under other work, where a purge would miss them"),
    ],
)
async def test_texts_are_outside_the_signed_line_and_bound_by_it(ledger, statement, problem):
    await ledger.append(Fact(Noted(secret="hunter2"), "test", "work-1"))
    assert ledger.event(11)["data"] == {"secret": "hunter2"}
    assert b"hunter2" not in b"".join(ledger.signed_lines())
    assert verify_home(ledger).ok
    ledger.database.execute(statement)
    assert verify_home(ledger).problem == f"the texts of event 11 {problem}"


async def test_a_purge_of_texts_is_of_one_piece_of_work(ledger):
    await ledger.append(*(Fact(Noted(secret=f"of {work}"), "test", work) for work in ("work-1", "work-2")))
    await ledger.append(Fact(TextsPurged(work="work-1"), "test", "work-1"))
    await retention.sweep(ledger)
    assert [ledger.event(seq)["data"]["secret"] for seq in (11, 12)] == ["[withheld]", "of work-2"]
    assert verify_home(ledger).ok
