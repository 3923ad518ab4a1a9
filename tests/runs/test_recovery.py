"""P9, and the emergency stop."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from tests.support.appliance import eventually
from tests.support.model import ModelServer

SLOW_GRADER = "import time; solution = self.candidate.load('solution.py'); time.sleep(1); return solution.value()"


def live(appliance, role):
    return [row["id"] for row in appliance.ledger().rows("SELECT id FROM sandboxes WHERE role = ?", role)]


def test_one_supervisor_to_a_home_and_no_stale_lock(fresh):
    assert "already running" in fresh.cli("start", "--detach", code=1).stderr
    assert (fresh.home.socket.stat().st_mode & 0o777, fresh.home.root.stat().st_mode & 0o777) == (0o600, 0o700)
    fresh.crash()
    fresh.start()
    assert fresh.json("status")["pid"] == fresh.pid


def test_a_crash_loses_no_attempt_no_mail_and_no_work(fresh):
    script = """cat > ~/mail-$(ls ~ | wc -l)
        if test -e draft; then
            grep -q '^# Delivered again' ~/mail-1 || exit
            grep -v '^# Delivered again' ~/mail-1 | cmp - ~/mail-0 && coral wait && try 2; exit
        fi
        try 1 --no-wait; touch draft; sleep 600"""
    run = fresh.run(fresh.scripted(script, stop=2, body=SLOW_GRADER), "--detach")
    eventually(lambda: live(fresh, "candidate"))
    orphans = fresh.containers()
    fresh.crash()
    fresh.start()
    assert orphans
    assert not set(orphans) & set(fresh.containers())
    eventually(lambda: fresh.events("run.ended"))
    assert [each["score"] for each in fresh.attempts(run)] == [1, 2]
    assert len(fresh.events("attempt.graded")) == 2
    assert fresh.events("turn.ended")[0]["data"]["outcome"] == "interrupted"
    assert not fresh.containers()


@pytest.mark.parametrize("role", ["grader", "candidate"])
def test_losing_a_sandbox_is_never_a_score(appliance, role):
    body = f"try:\n    {SLOW_GRADER}\nexcept Exception: return 0"
    run = appliance.run(appliance.scripted("try 7", body=body), "--detach")
    [name] = eventually(lambda: live(appliance, role))
    os.kill(int(subprocess.check_output(["podman", "inspect", "--format={{.State.Pid}}", name])), signal.SIGKILL)
    eventually(lambda: appliance.events("run.ended", run=run))
    assert [each["score"] for each in appliance.attempts(run)] == [7]
    assert appliance.json("show", name)["cause"] == "lost"


def test_an_attempt_that_we_cannot_grade_does_not_count_and_may_be_submitted_again(fresh):
    run = fresh.run(fresh.scripted("grep -q 'operator: go' && try 7"), "--detach")
    with closing(sqlite3.connect(fresh.home.ledger / "ledger.db")) as database:
        database.executescript(
            "CREATE TRIGGER broken BEFORE INSERT ON sandboxes WHEN new.role = 'grader' AND "
            "(SELECT count(*) FROM attempts) = 1 BEGIN SELECT raise(FAIL, 'no'); END"
        )
    for count in (1, 2):
        fresh.cli("runs", "send", run, "go")
        eventually(lambda count=count: len(fresh.events("attempt.graded")) == count)
    assert [(each["status"], each["score"]) for each in fresh.attempts(run)] == [("error", None), ("improved", 7)]


def test_a_halt_cuts_streams_keeps_volumes_and_holds_until_released(fresh):
    script = """test -e evidence && try 1; touch evidence; curl -sN $OPENAI_BASE_URL/responses -d '{"model": "gpt-5", "stream": true}'"""
    with ModelServer() as model:
        model.before_event = lambda number: not number or time.sleep(60)
        fresh.add_providers(model)
        run = fresh.run(fresh.scripted(script), "--detach")
        eventually(lambda: model.seen)
        assert fresh.json("halt") == {"halted": "*", "killed": 1}
        eventually(lambda: fresh.events("call.ended") and not fresh.containers())
    assert fresh.last("sandbox.ended")["cause"] == "halted"
    assert list(fresh.home.volumes.glob("*/work/evidence"))
    fresh.crash()
    fresh.start()
    assert "halted" in fresh.exec(["true"], code=1).stderr
    assert fresh.json("audit", "calls")
    assert len(fresh.events("sandbox.started")) == 1
    fresh.cli("release")
    eventually(lambda: fresh.events("run.ended"))
    cut_short, again = (event["data"]["mail"] for event in fresh.events("turn.started")[:2])
    assert cut_short == again
    assert fresh.events("halt.released")[0]["actor"].startswith("operator/")
    assert len(fresh.attempts(run)) == 1


def test_halting_one_agent_leaves_the_other_at_work(fresh):
    run = fresh.run(fresh.scripted("sleep 600", agents={"count": 2}), "--detach")
    eventually(lambda: len(live(fresh, "harness")) == 2)
    assert fresh.json("halt", "agent-2") == {"halted": f"{run}/agent-2", "killed": 1}
    eventually(lambda: len(live(fresh, "harness")) == 1)
    assert "nothing called" in fresh.cli("halt", "agent-9", code=2).stderr
    assert f"halted: {run}/agent-2" in fresh.cli("release", code=2).stderr
    assert fresh.json("halt", run)["killed"] == 1
    for scope in (run, "agent-2"):
        fresh.cli("release", scope)
    eventually(lambda: len(live(fresh, "harness")) == 2)
