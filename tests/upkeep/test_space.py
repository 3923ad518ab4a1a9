"""A full disk, and making room."""

import os
import time

import pytest

from appliance.cli.client import Client
from appliance.ledger.writer import Ledger
from tests.support.appliance import Appliance, eventually, write_files
from tests.support.disk import filled, small_disk
from tests.support.skills import ask, skill
from tests.support.swarm import Swarm

OLD = (0, 0)


def collected(appliance, *options):
    return sorted(each["path"] for each in appliance.json("gc", *options)["garbage"])


def test_a_full_disk_pauses_work_says_why_and_loses_nothing(tmp_path):
    with small_disk(tmp_path / "disk") as disk, Appliance(disk) as appliance:
        body = "import time; time.sleep(1); return self.candidate.load('solution.py').value()"
        script = "grep -q 'operator: go' && { coral wait; try 2; }; test -e ~/began && exit; try 1 --no-wait; touch ~/began; sleep 600"
        run = appliance.run(appliance.scripted(script, stop=2, body=body), "--detach")
        eventually(lambda: list(appliance.home.volumes.glob("*/*/began")))
        with filled(disk):
            assert "the disk is full" in appliance.cli("exec", "true", code=1).stderr
            assert "the disk is full" in appliance.cli("health", code=1).stdout
            appliance.cli("runs", "send", run, "go")
            eventually(lambda: appliance.events("turn.ended"))
            assert appliance.last("turn.ended")["outcome"] == "interrupted"
            appliance.crash()
        with filled(disk):
            appliance.start()
            assert appliance.json("audit", "verify")["ok"]
            assert not collected(appliance)
        eventually(lambda: appliance.events("run.ended"))
        assert [each["score"] for each in appliance.attempts(run)] == [1, 2]
        assert appliance.json("health")["ok"]


def test_gc_takes_only_what_is_old_and_can_be_made_again(fresh, tmp_path):
    script = f"ln -s {tmp_path}/outside ~/link; try $(( $(git log --oneline | wc -l) + 1 ))"
    outside = write_files(tmp_path / "outside", {"canary": ""})
    old, live = fresh.run(fresh.scripted(script)), fresh.run(fresh.scripted("sleep 600"), "--detach")
    strays = ["runs/run-00000000", "volumes/.draft-x", "volumes/environment-000000000000"]
    for name in strays:
        (fresh.home.root / name).mkdir()
        os.utime(fresh.home.root / name, OLD)
    (fresh.home.root / "runs" / "run-starting").mkdir()
    assert collected(fresh, "--dry-run") == strays

    everything = [*strays, worktree := f"volumes/{old}.agent-1"]
    eventually(lambda: collected(fresh, "--older-than=1s", "--dry-run") == everything)
    assert all((fresh.home.root / name).exists() for name in everything)
    assert not fresh.events("garbage.collected")
    fresh.cli("audit", "hold", "a dispute")
    assert "under a hold (a dispute)" in fresh.cli("gc", code=1).stderr
    fresh.cli("audit", "hold", "--lift")
    fresh.cli("halt")
    assert worktree not in collected(fresh, "--older-than=1s", "--dry-run")
    fresh.cli("release")

    assert collected(fresh, "--older-than=1s") == everything == sorted(fresh.last("garbage.collected")["paths"])
    assert os.listdir(fresh.home.volumes) == [f"{live}.agent-1"]
    assert (outside / "canary").exists()
    fresh.cli("runs", "stop", live)
    fresh.cli("attest", fresh.attempts(old)[0]["id"], "--out", tmp_path / "receipt")
    fresh.cli("runs", "resume", old, "run.stop.max_real_attempts=2")
    assert [each["score"] for each in fresh.attempts(old)] == [2, 3]


@pytest.mark.full
def test_gc_and_a_restore_keep_what_revisions_skills_and_workflows_need(fresh, tmp_path):
    fresh.cli("skills", "import", write_files(tmp_path / "skills", skill("kept")) / "kept")
    asked = ask(fresh, "echo new > file")["id"]
    with Swarm(fresh) as swarm:
        swarm.do("save memory kept")
        approved, still_open = swarm.fork(swarm.propose()), swarm.fork()
        for fork in (approved, still_open):
            swarm.do("true", fork=fork)
        swarm.approve(approved)
        fresh.cli("stop")
        for folder in (fresh.home.skills, fresh.home.root / "swarms", fresh.home.root / "workflows"):
            for path in folder.iterdir():
                os.utime(path, OLD)
        fresh.start()
        wanted = [f"volumes/{asked}.agent", f"volumes/{swarm.id}.{approved}.a"]
        eventually(lambda: collected(fresh, "--older-than=1s", "--dry-run") == wanted)
        assert collected(fresh, "--older-than=1s") == wanted
        fresh.cli("backup", file := tmp_path / "backup.tar.gz")

    restored = Appliance(tmp_path / "restored")
    restored.cli("restore", file)
    with restored:
        restored.cli("release")
        swarm.appliance, swarm.client = restored, Client(restored.home)
        assert swarm.do("cat memory")["printed"] == "kept\n"
        assert len(swarm.json("revisions")) == 2
        assert "+new" in Client(restored.home).open("GET", "asks", asked, "patch").read().decode()
        assert "Does a thing" in ask(restored, "cat /skills/kept/SKILL.md")["answer"]


@pytest.mark.full
def test_an_environment_is_built_again_after_a_restore_and_after_gc(fresh, tmp_path):
    script = "grep -q 'operator: go' && test -e /env/mark && try $(( $(git log --oneline | wc -l) + 1 ))"
    run = fresh.run(fresh.scripted(script, workspace={"setup": ["touch /env/mark"]}), "--detach")
    time.sleep(1)
    assert not collected(fresh, "--older-than=1s")
    fresh.cli("backup", file := tmp_path / "backup.tar.gz")
    restored = Appliance(tmp_path / "restored")
    restored.cli("restore", file)
    with restored:
        restored.cli("release")
        restored.cli("runs", "send", run, "go")
        eventually(lambda: restored.events("run.ended"), 180)
        time.sleep(1)
        assert any("environment-" in path for path in collected(restored, "--older-than=1s"))
        restored.cli("runs", "resume", run, "-i", "go", "run.stop.max_real_attempts=2")
        assert [each["score"] for each in restored.attempts(run)] == [2, 3]


@pytest.mark.parametrize("age", ["30", "soon", "-1d"])
def test_gc_refuses_an_unclear_age(appliance, age):
    assert "30d" in appliance.cli("gc", f"--older-than={age}", code=2).stderr


def test_a_stopped_home_on_a_full_disk_can_be_read_and_backed_up(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        (appliance := Appliance(disk)).home.create()
        Ledger(appliance.home.ledger, appliance.home.keys).close()
        with filled(disk):
            assert appliance.json("audit", "verify")["ok"]
            assert appliance.json("backup", tmp_path / "backup")["events"]
