"""What a budget's refusal does to the turn that met it."""

from tests.support.skills import workflow

CALL = """curl -sf -o /dev/null $OPENAI_BASE_URL/responses -d '{"model": "gpt-5", "input": "%s"}'"""
TOO_LARGE = CALL % ("long " * 2000)
BUDGET = {"run_budget": {"tokens": 1000}}


def test_an_ask_that_succeeds_after_a_refusal_keeps_its_answer_and_patch(appliance, model):
    command = f"{TOO_LARGE} || echo finished | tee result.txt"
    found = appliance.json("ask", "--command", command, "--policy", appliance.policy(**BUDGET), "Go.")
    assert appliance.events("call.denied", run=found["id"])
    assert found["answer"] == "finished"
    assert "+finished" in found["patch"]


def test_so_does_the_child_of_a_workflow(appliance, model):
    options = "--command", f"{TOO_LARGE} || echo finished", "--policy", appliance.policy(**BUDGET)
    assert workflow(appliance, "result = agent('Go.')", *options)["result"] == "finished"
