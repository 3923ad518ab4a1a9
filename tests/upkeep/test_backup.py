import gzip
import hashlib
import os
from pathlib import Path

import pytest

from tests.support.appliance import Appliance, eventually

STORED = Path(__file__).with_name("homes") / "format-2.tar.gz"
AGENT = """
    test -e ~/restored-too || { echo one > /notes/one.md; try 1; echo unsubmitted > draft; touch ~/restored-too; sleep 600; }
    grep unsubmitted draft && coral notes | grep one.md && try 2
"""


def test_a_backup_taken_mid_run_restores_verifies_and_resumes(fresh, tmp_path):
    fresh.cli("provider", "add", "mine", "--api", "openai", "--models", "x", "--key-stdin", stdin="canary-of-a-key")
    run = fresh.run(fresh.scripted(AGENT, stop=2), "--detach")
    eventually(lambda: list(fresh.home.volumes.glob("*/*/restored-too")))
    taken = fresh.json("backup", file := tmp_path / "backup.tar.gz")
    assert taken["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest() == fresh.last("backup.taken")["sha256"]
    content = gzip.decompress(file.read_bytes())
    assert b"PRIVATE KEY" not in content
    assert b"canary-of-a-key" not in content
    assert file.stat().st_mode & 0o777 == 0o600
    assert "never overwrites" in fresh.cli("backup", file, code=2).stderr
    assert "restore into a new home" in fresh.cli("restore", file, code=2).stderr

    restored = Appliance(tmp_path / "elsewhere")
    done = restored.json("restore", file)
    assert (done["new_key"], done["keyless_providers"], done["events"]) == (True, ["mine"], taken["events"])
    with restored:
        assert restored.json("status")["halted"] == ["*"]
        assert not restored.containers()
        restored.cli("provider", "rotate", "mine", "--key-stdin", stdin="another")
        restored.cli("release")
        eventually(lambda: restored.events("run.ended"))
        assert [each["score"] for each in restored.attempts(run)] == [1, 2]
        assert restored.json("audit", "verify")["origin"] == done["origin"] != fresh.json("audit", "verify")["origin"]

    (public := tmp_path / "public").write_text(fresh.ledger().public_key())
    fresh.cli("backup", "--keys", "--no-volumes", file := tmp_path / "with-keys.tar.gz")
    whole = Appliance(tmp_path / "whole")
    assert not whole.json("restore", file, "--key", public)["new_key"]
    assert not whole.home.volumes.exists()
    assert whole.json("audit", "verify", "--key", public)["ok"]
    assert (whole.home.providers / "mine.key").read_text() == "canary-of-a-key"
    assert (
        "not signed by the key" in Appliance(tmp_path / "other").cli("restore", STORED, "--key", public, code=1).stderr
    )


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda whole: whole[:-4], "not a whole backup"),
        (lambda whole: whole[:-8] + bytes(4) + whole[-4:], "not a whole backup"),
        (lambda whole: b"some other file", "not a whole backup"),
        (
            lambda whole: gzip.compress(gzip.decompress(whole).replace(b"SQLite format", b"SQLite broken")),
            "not a database",
        ),
        (lambda whole: gzip.compress(gzip.decompress(whole).replace(b"try 2", b"try 9")), "does not verify"),
    ],
    ids=["cut short", "checksum", "other file", "database", "event"],
)
def test_a_damaged_backup_restores_nothing(tmp_path, damage, problem):
    (tmp_path / "damaged").write_bytes(damage(STORED.read_bytes()))
    target = Appliance(tmp_path)
    assert problem in target.cli("restore", tmp_path / "damaged", code=None).stderr
    assert os.listdir(target.home.root) == ["supervisor.lock"]
