"""Homes that earlier versions made. Every later version must open them whole, so never make one again.

Each is `appliance backup --no-volumes` of a home whose keys, its own and its approver's, were 32 zero bytes.
"""

import tarfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import NoEncryption, PrivateFormat

from appliance.home import write_private
from appliance.ledger import keys, schema
from tests.support.appliance import Appliance, eventually

FOLDER = Path(__file__).with_name("homes")
HOMES = sorted(FOLDER.glob("*.tar.gz"))
KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))


def as_it_was_left(stored, folder):
    appliance = Appliance(folder)
    appliance.home.create()
    with tarfile.open(stored) as tar:
        tar.extractall(appliance.home.root, filter="tar")
    write_private(appliance.home.keys / keys.CURRENT, KEY.private_bytes(keys.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return appliance


@pytest.mark.parametrize("stored", HOMES, ids=lambda path: path.name)
def test_a_stored_home_is_read_before_any_start_and_then_goes_on(stored, tmp_path):
    appliance = as_it_was_left(stored, tmp_path)
    (public := tmp_path / "public").write_text(keys.to_pem(KEY.public_key()))
    before = (appliance.home.ledger / "ledger.db").read_bytes()
    run, lines = appliance.json("runs", "list")[0]["id"], list(appliance.ledger().lines())
    (checkpoint := tmp_path / "checkpoint").write_text(appliance.ledger().checkpoint())
    assert [each["score"] for each in appliance.json("attempts", run)] == [3, 2]
    assert [each["verdict"] for each in appliance.json("audit", "calls", "--run", run)] == ["allowed", "denied"] * 2
    assert appliance.json("audit", "verify", "--key", public)["ok"]
    assert (appliance.home.ledger / "ledger.db").read_bytes() == before

    with appliance:
        assert appliance.ledger().value("PRAGMA user_version") == schema.FORMAT
        assert list(appliance.ledger().lines())[: len(lines)] == lines
        appliance.cli("attest", appliance.attempts(run)[0]["id"], "--out", tmp_path / "receipt")
        appliance.cli("runs", "resume", run, "--detach", "run.stop.max_real_attempts=3")
        eventually(lambda: len(appliance.events("run.ended")) == 2)
        assert [each["score"] for each in appliance.attempts(run)] == [2, 3, 4]
    assert appliance.json("audit", "verify", "--key", public, "--since", checkpoint)["ok"]


@pytest.mark.parametrize("stored", HOMES, ids=lambda path: path.name)
def test_a_stored_backup_restores(stored, tmp_path):
    appliance = Appliance(tmp_path)
    appliance.cli("restore", stored)
    assert appliance.json("audit", "verify")["ok"] and appliance.json("runs", "list")[0]["best"] == 3


def test_a_stored_swarm_skill_ask_and_workflow_open(tmp_path):
    with as_it_was_left(FOLDER / "format-2.tar.gz", tmp_path) as appliance:
        [swarm], [asked], [workflow] = (appliance.json(group, "list") for group in ("swarm", "asks", "workflow"))
        assert (
            len(appliance.json("swarm", "revisions", swarm["name"]))
            == appliance.json("audit", "verify")["revisions"]
            == 2
        )
        appliance.cli("swarm", "export", swarm["name"], tmp_path / "snapshot")
        assert [path.read_text() for path in (tmp_path / "snapshot").rglob("memory")] == ["kept\n"]
        assert "Does a thing" in appliance.cli("skills", "show", "kept").stdout
        assert "+new" in appliance.cli("asks", "patch", asked["id"]).stdout
        assert appliance.json("workflow", "resume", workflow["id"])["result"] == "one"
