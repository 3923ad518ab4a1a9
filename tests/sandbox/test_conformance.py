"""One suite, `appliance doctor`, on each engine and runtime."""

import re
from types import SimpleNamespace

import pytest

from appliance.launch import conformance
from appliance.policy import files
from tests.hosts.host import EDIT, runs_once
from tests.support.appliance import EXAMPLES, Appliance
from tests.support.model import HARNESSES


def assert_conforms(appliance, runtime):
    report = appliance.json("doctor", "--policy", appliance.policy(runtime=runtime), code=None)
    assert [check for check in report["checks"] if not check["passed"]] == []
    assert len(report["checks"]) > len(conformance.CHECKS)
    assert appliance.last("sandbox.started")["observed"]["runtime"] == runtime


def test_podman_conforms(appliance):
    assert_conforms(appliance, "runc")


@pytest.mark.full
@pytest.mark.parametrize(("engine", "runtime"), [("podman", "runsc"), ("docker", "runc"), ("docker", "runsc")])
def test_the_others_conform_and_complete_a_run(tmp_path, engine, runtime):
    with Appliance(tmp_path, "--engine", engine) as appliance:
        assert_conforms(appliance, runtime)
        ended = appliance.json("run", EXAMPLES / "starter", "--policy", appliance.policy(runtime=runtime))
        assert ended["reason"] == "score_threshold"
        assert appliance.last("sandbox.started")["engine"] == engine


@pytest.mark.full
def test_the_leak_check_sees_dockers_containers(tmp_path):
    program = "print(flush=True); input()"
    with Appliance(tmp_path, "--engine", "docker") as appliance, appliance.spawn_exec(program) as command:
        command.stdout.readline()
        assert len(appliance.containers()) == 1
        command.communicate("\n")


def test_a_host_that_lacks_a_program_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = Appliance(tmp_path).cli("doctor", code=1)
    assert re.search(r"failed +podman is installed\n.*\nremedy +install the package podman", done.stdout)
    assert re.search(r"note +It cannot build images until npm is installed\nremedy +install", done.stdout)


@pytest.mark.full
@pytest.mark.parametrize("harness", ["claude_code", "codex"])
def test_a_real_harness_uses_its_tools_under_gvisor(appliance, model, harness):
    model.reply = runs_once(EDIT)
    options = ("--harness", harness, "--model", HARNESSES[harness][0])
    found = appliance.json("ask", *options, "--policy", appliance.policy(runtime="runsc"), "Fix it.")
    assert "+DONE-MARK" in found["patch"]


def findings(gib=8, storage_driver="overlay"):
    volumes = SimpleNamespace(why_limits_are_soft=None)
    notes = conformance.notes(volumes, gib << 30, storage_driver, files.load("default"))
    return " ".join(note.finding for note in notes)


def test_doctor_notes_storage_that_copies_each_image():
    assert "copies the whole image" in findings(storage_driver="vfs")
    assert "copies the whole image" not in findings()


def test_doctor_notes_a_host_that_is_too_small_for_a_run():
    assert "needs 6144 MiB, and the host can promise 5120 MiB" in findings(5)
    assert "graded run" not in findings(6)
