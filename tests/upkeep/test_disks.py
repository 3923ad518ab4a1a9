"""Limits on disk, as agents and operators meet them."""

import time

import pygit2
import pytest

from appliance.runs import prune
from tests.support.appliance import Appliance, eventually
from tests.support.disk import left_mounted

FILL_THEN_CLEAN = """
    if mkdir ~/once 2> /dev/null; then head -c 40M /dev/zero > ~/large; sleep 60
    else sleep 1; rm ~/large; echo cleaned; fi
"""
REWRITE_NOTES = """
    if test -e copy; then coral notes show agent-1/kept.md; cat copy; try 2; exit; fi
    for round in 1 2 3 4 5; do
        for n in $(seq 12); do head -c 256K /dev/urandom > /notes/$n.md; done
        coral notes list 2>&1 > /dev/null
    done
    rm /notes/*; echo first > /notes/kept.md; coral notes; echo last > /notes/kept.md; echo first > copy; try 1
"""


def test_an_ask_at_its_limit_is_resumed_to_clean_up(appliance):
    policy = appliance.policy(harness={"limits": {"disk": "16MiB"}})
    first = appliance.json("ask", "--policy", policy, "--command", FILL_THEN_CLEAN, "go", code=1)
    assert "limit on disk" in first["detail"]
    assert appliance.json("ask", "--resume", first["id"], "Delete it.")["answer"] == "cleaned"


def test_notes_count_towards_the_limit_and_gc_frees_their_earlier_versions(fresh):
    policy = fresh.policy(harness={"limits": {"disk": "16MiB"}})
    run = fresh.run(fresh.scripted(REWRITE_NOTES), "--policy", policy)
    assert fresh.printed(run)[0].count("is left of your limit on disk") == 1
    assert 12 << 20 < fresh.last("disk.charged")["total"] < 13 << 20

    store = f"runs/{run}/git/objects.git"
    eventually(lambda: fresh.json("gc", "--older-than=1s", "--dry-run")["garbage"])
    freed = {each["path"]: each["bytes"] for each in fresh.json("gc", "--older-than=1s")["garbage"]}
    assert freed[store] > 12 << 20
    assert not left_mounted(fresh.home.root)

    fresh.cli("runs", "resume", run, "run.stop.max_real_attempts=2", "-i", "go")
    assert "last\nfirst\n" in fresh.printed(run)[-1]  # a commit has the same content as a version that was freed


def test_a_commit_that_would_pass_the_limit_is_refused(appliance):
    script = "try 1; for n in $(seq 500); do echo $n > $n; done; try 2"  # a block each: here, in .git, and on the host
    policy = appliance.policy(harness={"limits": {"disk": "6MiB"}})
    _, printed = appliance.first_turn(script, "--policy", policy)
    assert "Score:    1" in printed
    assert "more than is left of your limit on disk" in printed


@pytest.mark.full
@pytest.mark.parametrize("engine", ["podman", "docker"])
@pytest.mark.parametrize("runtime", ["runc", "runsc"])
def test_a_volume_outlives_a_crash_and_a_backup_and_leaves_no_mount(tmp_path, engine, runtime):
    script = "test -e kept && exec cat kept; echo kept > kept; fallocate -l 1M big; touch ~/up; sleep 600"
    with Appliance(tmp_path, "--engine", engine) as appliance:
        policy = appliance.policy(runtime=runtime)
        asked = appliance.json("ask", "--policy", policy, "--command", script, "--detach", "go")["id"]
        eventually(lambda: list(appliance.home.volumes.glob("*/agent/up")), 600)
        assert appliance.last("sandbox.started")["observed"]["volume"] == "quota"
        appliance.crash()
        appliance.cli("backup", file := tmp_path / "backup.tar.gz")
        appliance.start()
        eventually(lambda: appliance.events("ask.ended"))
        assert appliance.json("asks", "show", asked)["answer"] == "kept"
    assert not left_mounted(tmp_path)

    restored = Appliance(tmp_path / "restored")
    restored.cli("restore", file)
    assert (restored.home.volumes / f"{asked}.agent/work/kept").read_text() == "kept\n"


def test_gc_takes_nothing_from_a_store_that_lacks_a_commit(tmp_path):
    loose = str(pygit2.init_repository(tmp_path, bare=True).create_blob(b"perhaps in that commit"))
    assert list(prune.unreachable(tmp_path, [], time.time() + 60)) == [loose]
    assert prune.unreachable(tmp_path, ["1" * 40], time.time() + 60) == {}
