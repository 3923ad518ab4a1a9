"""The systemd unit, and stopping."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from appliance.errors import BadInput
from appliance.upkeep import systemd
from tests.support.appliance import Appliance, eventually
from tests.support.model import ModelServer

ASKS = (
    """curl -sf $OPENAI_BASE_URL/responses -d '{"model": "gpt-5", "input": "hi"}' && try $(git log --oneline | wc -l)"""
)


def test_the_unit_is_sound_and_hardened(tmp_path):
    appliance = Appliance(tmp_path / "100% odd $place")
    unit = Path(appliance.json("service", "install", "--folder", tmp_path, code=0)["file"])
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert systemd.UNIT not in checked.stdout + checked.stderr, checked.stderr
    exposure = subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=62", unit], capture_output=True
    )
    assert exposure.returncode == 0, exposure.stdout.decode()
    assert appliance.home.root.stat().st_mode & 0o777 == 0o700


def test_the_unit_passes_options_on_and_takes_no_line_from_them():
    text = systemd.unit(sys.executable, Path("/home"), ["--ca", "/a b/$c%d"])
    [command] = (line for line in text.splitlines() if line.startswith("ExecStart="))
    assert shlex.split(command)[-2:] == ["--ca", "/a b/$$c%%d"]
    for option in ("x\nUser=nobody", "--detach"):
        with pytest.raises(BadInput):
            systemd.unit(sys.executable, Path("/home"), [option])


def test_a_program_that_another_account_could_replace_is_noticed(tmp_path):
    (program := tmp_path / "theirs/program").mkdir(parents=True)
    assert systemd.exposed(Path("/usr/bin")) is None
    os.chown(program.parent, 1000, 1000)
    assert systemd.exposed(Path("/usr/bin"), program) == program.parent
    program.chmod(0o777)
    assert systemd.exposed(program) == program


def test_a_stop_lets_the_turn_in_hand_finish_and_a_start_resumes(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, ModelServer() as model:
        manager.bind("")
        manager.settimeout(60)
        answer = threading.Event()
        model.reply = lambda request: answer.wait(60) and "done"
        with Appliance(tmp_path, env={"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode()}) as appliance:
            assert manager.recv(100) == b"READY=1"
            appliance.add_providers(model)
            appliance.cli("policy", "apply", appliance.policy(drain="2m"))
            run = appliance.run(appliance.scripted(ASKS, stop=2), "--detach")
            eventually(lambda: model.seen)
            with appliance.spawn("stop") as stopping:
                assert manager.recv(100).startswith(b"STOPPING=1")
                assert appliance.json("status")["sandboxes"] == 1
                with appliance.spawn_exec(["true"]) as late:
                    time.sleep(2)
                    answer.set()
                    late.communicate()
                stopping.communicate()
            assert late.returncode == 1
            assert stopping.returncode == 0
            assert len(appliance.events("turn.started")) == 1
            assert appliance.last("turn.ended")["outcome"] == "completed"
            assert appliance.attempts(run)[0]["score"] == 1
            appliance.start()
            eventually(lambda: appliance.events("run.ended"))
            assert [each["score"] for each in appliance.attempts(run)] == [1, 2]


def test_a_stop_waits_no_longer_than_the_host_policy_says(fresh):
    fresh.cli("policy", "apply", fresh.policy(drain="1s"))
    run = fresh.run(fresh.scripted("try 1", body="import time; time.sleep(600)"), "--detach")
    eventually(lambda: fresh.ledger().value("SELECT 1 FROM sandboxes WHERE role = 'grader'"))
    os.kill(fresh.pid, signal.SIGTERM)
    eventually(lambda: fresh.events("supervisor.stopped"))
    assert fresh.last("turn.ended")["outcome"] == "interrupted"
    assert fresh.attempts(run)[0]["status"] == "pending"
