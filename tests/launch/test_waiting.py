"""Waiting work, as its operator sees it."""

import json

import psutil
import pytest

from appliance.launch.queue import HOST_SHARE
from tests.support.appliance import eventually, write_files


def shares(**roles):
    """A policy with these shares of what the host can promise. The memory is never used."""
    mib = (psutil.virtual_memory().total - HOST_SHARE) >> 20
    return {role: {"limits": {"memory": f"{int(mib * share)}MiB"}} for role, share in roles.items()}


def test_work_waits_with_its_reason_and_place_while_a_run_is_still_graded(fresh):
    script = "touch ~/up; until test -e ~/go; do sleep 0.2; done; try 1; sleep 600"
    policy = fresh.policy(**shares(harness=0.25, grader=0.25, candidate=0.25))
    run = fresh.run(fresh.scripted(script, stop=None), "--detach", "--policy", policy)
    [up] = eventually(lambda: list(fresh.home.volumes.glob("*/agent/up")))

    large = fresh.policy(**shares(harness=0.4))
    command = fresh.spawn("exec", "--policy", large, "--", "echo", "ran")
    assert "waiting for memory, at place 1 in the queue: it needs" in command.stderr.readline()
    asked = fresh.json("ask", "--policy", large, "--command", "cat", "--detach", "go")["id"]
    eventually(lambda: fresh.json("status")["queued"] == 2)
    [waiting] = fresh.json("show", asked)["queue"]
    assert (waiting["place"], waiting["principal"]) == (2, f"{asked}/agent")
    assert waiting["reason"] in fresh.cli("asks", "show", asked).stdout
    assert run in waiting["reason"]
    assert waiting["reason"] in fresh.cli("status").stdout
    assert "2 waiting" in fresh.cli("health").stdout
    assert fresh.last("sandbox.queued")["place"] == 2

    up.with_name("go").touch()
    eventually(lambda: fresh.events("attempt.graded"))
    fresh.cli("runs", "stop", run)
    assert command.communicate()[0] == "ran\n"
    eventually(lambda: fresh.events("ask.ended"))


@pytest.mark.full
def test_workflows_at_a_checkpoint_leave_a_run_its_turns_and_its_grading(fresh):
    policy = fresh.policy(**shares(harness=0.25, grader=0.25, candidate=0.25))
    run = fresh.run(fresh.scripted("try $(date +%s)", stop=None), "--detach", "--policy", policy)
    script = write_files(fresh.new_folder(), {"wait.py": "result = checkpoint('Go on?')\n"}) / "wait.py"
    for _ in range(2):
        options = "--command", "cat", "--policy", fresh.policy(**shares(script=0.15, harness=0.05)), "--detach"
        fresh.cli("workflow", "run", script, *options)
    eventually(lambda: fresh.events("question.asked"))
    before = len(fresh.events("attempt.graded"))
    eventually(lambda: len(fresh.events("attempt.graded")) > before + 2)
    assert [each["stuck"] for each in json.loads(fresh.cli("status", "--json").stdout)["queue"]] == [True]
    fresh.cli("runs", "stop", run)
    eventually(lambda: len(fresh.events("question.asked")) == 2)
