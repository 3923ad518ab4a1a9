"""Every kind of work shows its budget, and keeps what it did before a refusal."""

import json
import os

import pytest

from tests.support.skills import script_file, workflow
from tests.support.swarm import new_key, snapshot

CALL = """curl -sf -o /dev/null $OPENAI_BASE_URL/responses -d '{"model": "gpt-5", "input": "%s"}'"""
TOO_LARGE = CALL % ("long " * 2000)
BUDGET = {"run_budget": {"tokens": 1000}}


def test_an_ask_that_succeeds_after_a_refusal_keeps_its_answer_and_patch(appliance, model):
    command = f"{TOO_LARGE} || echo finished | tee result.txt"
    found = appliance.json("ask", "--command", command, "--policy", appliance.policy(**BUDGET), "Go.")
    assert appliance.events("call.denied", run=found["id"])
    assert found["answer"] == "finished"
    assert "+finished" in found["patch"]


def test_an_ask_that_runs_out_keeps_its_patch_and_goes_on_under_a_larger_budget(appliance, model):
    command = f"echo begun >> result.txt; {TOO_LARGE} && echo finished"
    found = appliance.json("ask", "--command", command, "--policy", appliance.policy(**BUDGET), "Go.", code=1)
    assert found["answer"] is None
    assert "+begun" in found["patch"]
    assert appliance.json("ask", "--resume", found["id"], "--policy", "default")["answer"] == "finished"


def test_a_child_that_succeeds_after_a_refusal_keeps_its_answer(appliance, model):
    options = "--command", f"{TOO_LARGE} || echo finished", "--policy", appliance.policy(**BUDGET)
    assert workflow(appliance, "result = agent('Go.')", *options)["result"] == "finished"


def notice(done):
    [line] = [line for line in done.stderr.splitlines() if line.startswith("Budget: ")]
    return line


def test_an_ask_shows_its_budget_when_it_starts_and_when_it_resumes(appliance):
    started = appliance.cli("ask", "--command", "true", "--json", "Go.")
    assert notice(started).startswith("Budget: $20 ")
    assert "--policy" in notice(started)
    raised = appliance.policy(run_budget={"usd": 75})
    resumed = appliance.cli("ask", "--resume", json.loads(started.stdout)["id"], "--policy", raised, "Again.")
    assert notice(resumed).startswith("Budget: $75 ")


def test_so_does_a_workflow(appliance):
    started = appliance.cli("workflow", "run", script_file(appliance, "pass"), "--command", "true", "--json")
    assert notice(started).startswith("Budget: $20 ")
    assert notice(appliance.cli("workflow", "resume", json.loads(started.stdout)["id"])) == notice(started)


def test_so_does_a_run_and_its_advice_works(appliance):
    started = appliance.cli("run", appliance.scripted("sleep 600"), "--detach")
    run = started.stdout.strip()
    appliance.cli("runs", "stop", run)
    assert "policy.run_budget.usd=N" in notice(started)
    resumed = appliance.cli("runs", "resume", run, "policy.run_budget.usd=75", "--detach")
    appliance.cli("runs", "stop", run)
    assert notice(resumed).startswith("Budget: $75 ")


def test_so_does_a_swarm(appliance):
    folder = appliance.new_folder()
    created = appliance.cli(
        "swarm", "create", snapshot(folder / "it"), "--name", "budgeted", "--key", new_key(folder).path
    )
    appliance.cli("swarm", "stop", "budgeted")
    assert notice(created).startswith("Budget: $20 ")
    resumed = appliance.cli("swarm", "resume", "budgeted")
    appliance.cli("swarm", "stop", "budgeted")
    assert notice(resumed) == notice(created)


def test_exec_shows_it_on_a_terminal_alone(appliance, model):
    assert appliance.exec(["true"]).stderr == ""
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        with appliance.spawn("exec", "--", "true", stderr=terminal) as client:
            client.communicate()
        terminal.write(b"end")
        terminal.flush()
        assert screen.read(1000).startswith(b"Budget: $20 ")


@pytest.mark.parametrize(
    "section", [{"run_budget": {"usd": 500}}, {"harness": {"models": {"budget": {"usd": 500}}}}], ids=str
)
def test_only_the_operator_can_raise_the_default_budget_of_a_run(appliance, section):
    task = appliance.scripted("try 1", policy=section)
    assert "Budget: $20 for this work" in appliance.cli("run", task).stderr
    assert "Budget: $300 for this work" in appliance.cli("run", task, "policy.run_budget.usd=300").stderr
