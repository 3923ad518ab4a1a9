"""Homes that earlier versions made. Every later version must open them whole, so never make one again.

Each is `appliance backup --no-volumes` of a home whose keys, its own and its approver's, were 32 zero bytes.
"""

import json
import tarfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import NoEncryption, PrivateFormat

from appliance.home import write_private
from appliance.ledger import keys, schema
from tests.support.appliance import Appliance, eventually

FOLDER = Path(__file__).with_name("homes")
HOMES = sorted(FOLDER.glob("format-*.tar.gz"))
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
    run, lines = appliance.json("runs", "list")[0]["id"], list(appliance.ledger().signed_lines())
    (checkpoint := tmp_path / "checkpoint").write_text(appliance.ledger().checkpoint())
    assert [each["score"] for each in appliance.json("attempts", run)] == [3, 2]
    assert [each["verdict"] for each in appliance.json("audit", "calls", "--run", run)] == ["allowed", "denied"] * 2
    assert appliance.json("audit", "verify", "--key", public)["ok"]
    assert (appliance.home.ledger / "ledger.db").read_bytes() == before

    with appliance:
        assert appliance.ledger().value("PRAGMA user_version") == schema.FORMAT
        assert list(appliance.ledger().signed_lines())[: len(lines)] == lines
        appliance.cli("attest", appliance.attempts(run)[0]["id"], "--out", tmp_path / "receipt")
        appliance.cli("runs", "resume", run, "--detach", "run.stop.max_real_attempts=3")
        eventually(lambda: len(appliance.events("run.ended")) == 2)
        assert [each["score"] for each in appliance.attempts(run)] == [2, 3, 4]
    assert appliance.json("audit", "verify", "--key", public, "--since", checkpoint)["ok"]


@pytest.mark.parametrize("stored", HOMES, ids=lambda path: path.name)
def test_a_stored_backup_restores(stored, tmp_path):
    appliance = Appliance(tmp_path)
    appliance.cli("restore", stored)
    assert appliance.json("audit", "verify")["ok"]
    assert appliance.json("runs", "list")[0]["best"] == 3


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


def test_unfinished_work_of_the_first_release_goes_on_and_its_evidence_still_verifies(tmp_path):
    """That home was stopped with a run, a swarm, an ask and a workflow at work, and has its `evidence` in it."""
    appliance = as_it_was_left(FOLDER / "release-0.1.0.tar.gz", tmp_path)
    evidence = appliance.home.root / "evidence"
    trust = "--key", evidence / "export/appliance.pub", "--since", evidence / "export/checkpoint"
    assert appliance.json("audit", "verify", evidence / "export", *trust)["revisions"] == 1
    write_private(approver := tmp_path / "approver", KEY.private_bytes(keys.PEM, PrivateFormat.OpenSSH, NoEncryption()))

    with appliance:
        appliance.cli("release")
        [run], [asked], [workflow] = (appliance.json(group, "list") for group in ("runs", "asks", "workflow"))
        assert appliance.json("runs", "watch", run["id"])["best"]["score"] == 3
        assert appliance.json("asks", "watch", asked["id"])["answer"] == "kept"
        [question] = eventually(lambda: appliance.json("workflow", "show", workflow["id"])["questions"])
        appliance.cli("workflow", "answer", question["id"], "yes")
        done = appliance.json("workflow", "watch", workflow["id"])
        assert (done["result"], len(done["children"])) == (["one", True], 1)

        appliance.cli("swarm", "fork", "old", "--keep-edits")  # which pins this host's image
        appliance.cli("swarm", "approve", "old", "--yes", "--key", approver)
        events = appliance.json("swarm", "send", "old", "true", "--to", "a", "--wait")["events"]
        assert "completed" in [each["data"].get("outcome") for each in events]

        issued = json.loads((evidence / "receipt/subject.json").read_text())
        appliance.cli("attest", issued["attempt"], "--out", tmp_path / "receipt")
        again = json.loads((tmp_path / "receipt/subject.json").read_text())
        (earlier := tmp_path / "earlier").write_text(issued["ledger"].pop("checkpoint"))
        del again["ledger"]["checkpoint"]
        assert again == issued
        assert appliance.json("audit", "verify", "--since", earlier)["ok"]
        assert "an earlier version signed" in appliance.cli("audit", "purge", asked["id"], code=1).stdout
    assert appliance.json("audit", "verify", *trust)["revisions"] == 2
