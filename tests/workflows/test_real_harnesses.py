"""Asks and workflows with each real harness, against a scripted model."""

import json
from datetime import datetime

import pytest

from appliance.turns.harnesses import ADAPTERS
from tests.support.appliance import write_files
from tests.support.model import HARNESSES, Tool
from tests.support.skills import skill, workflow

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

LOAD = {
    "claude_code": Tool("Skill", {"skill": "origami"}),
    "codex": HARNESSES["codex"][1]("cat ~/.agents/skills/origami/SKILL.md"),
    "pi": Tool("read", {"path": "/home/agent/.agents/skills/origami/SKILL.md"}),
    "opencode": Tool("skill", {"name": "origami"}),
}


@pytest.fixture(params=HARNESSES)
def harness(request):
    return request.param


def options(harness):
    return "--harness", harness, "--model", HARNESSES[harness][0]


def test_it_loads_a_skill_answers_with_a_patch_and_takes_a_follow_up(appliance, model, harness):
    files = skill("origami", "Folds paper.", "BODY-MARK") | skill("meta-only", role="meta")
    appliance.cli("skills", "import", write_files(appliance.new_folder(), files))

    def reply(request):
        if b"BODY-MARK" not in request.raw and len(model.seen) < 5:
            return LOAD[harness]
        if b"EDIT-MARK" not in request.raw:
            return HARNESSES[harness][1]("echo EDIT-MARK > crane.txt")
        return "Second answer." if b"FOLLOW-MARK" in request.raw else "First answer."

    model.reply = reply
    found = appliance.json("ask", *options(harness), "Fold a crane.")
    assert found["answer"] == "First answer."
    assert "+EDIT-MARK" in found["patch"]
    first, last = model.seen[0].raw, model.seen[-1].raw
    assert b"origami" in first
    assert b"You are a Researcher" in first
    assert b"BODY-MARK" not in first
    assert b"BODY-MARK" in last
    assert b"meta-only" not in last
    assert appliance.json("ask", "--resume", found["id"], "FOLLOW-MARK")["answer"] == "Second answer."
    assert b"First answer." in model.seen[-1].raw


def test_a_repair_goes_on_in_the_same_conversation(appliance, model, harness):
    model.reply = lambda request: "[1]" if b"WRONG-MARK" in request.raw else "WRONG-MARK"
    assert workflow(appliance, "result = agent('List.', schema={'type': 'array'})", *options(harness))["result"] == [1]


def test_its_own_compaction_works_through_the_gateway(appliance, model, harness):
    """The first answer reports a full context. The harness must ask for a summary, and go on from that."""

    def reply(request):
        if len(model.seen) == 1:
            return "word " * 40_000
        return "Done." if b"SUMMARY-MARK" in request.raw else "<summary>SUMMARY-MARK</summary>"

    model.reply, model.prompt_tokens = reply, lambda request: 990_000 if len(model.seen) == 1 else None
    name = appliance.json("ask", *options(harness), "Begin.")["id"]
    assert appliance.json("ask", "--resume", name, "Go on.")["answer"] == "Done."
    assert b"summar" in model.seen[1].raw.lower()
    assert b"Begin." in model.seen[1].raw
    assert [call["verdict"] for call in appliance.ledger().calls(run=name)] == ["allowed"] * len(model.seen)


def test_pi_is_not_cut_off_while_it_recovers_from_an_overflow(appliance, model):
    overflow = 400, '{"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}}'
    answers = iter([HARNESSES["pi"][1]("seq 9000"), overflow])
    model.reply = lambda request: next(answers, "Done.")
    assert appliance.json("ask", *options("pi"), "Begin.")["answer"] == "Done."


def error(status, message):
    return status, json.dumps({"type": "error", "error": {"type": "api_error", "message": message}})


def test_it_outlives_a_rate_limit_and_a_broken_stream(appliance, model, harness):
    model.reply = lambda request: error(429, "Slow down.") if len(model.seen) == 1 else "Done."
    model.before_event = lambda number: len(model.seen) != 2 or number < 3
    assert appliance.json("ask", *options(harness), "PROMPT-MARK")["answer"] == "Done."
    assert [seen.raw.count(b"PROMPT-MARK") for seen in model.seen] == [1, 1, 1]


def test_a_spent_budget_stops_it_even_if_the_refusal_reads_like_a_server_error(appliance, model, harness):
    policy = appliance.policy(run_budget={"tokens": 500})
    found = appliance.json("ask", *options(harness), "--policy", policy, "Begin.", code=1)
    assert found["detail"].startswith("run_budget is 500 tokens")
    times = [datetime.fromisoformat(each["time"]) for each in appliance.events("call.denied", run=found["id"])]
    assert (times[-1] - times[0]).total_seconds() < 14  # less than three of any harness's pauses


def test_claude_code_tries_no_other_model_after_a_refusal(appliance, model):
    model.reply = lambda request: error(403, "Not for you.")
    appliance.cli("ask", "--harness", "claude_code", "Begin.", code=1)
    assert len(model.seen) == 1


def test_it_asks_for_no_host_at_its_start(appliance, model, harness):
    model.reply = lambda request: HARNESSES[harness][1]("sleep 3") if len(model.seen) == 1 else "Done."
    name = appliance.json("ask", *options(harness), "Begin.")["id"]
    assert [each for each in appliance.events(run=name) if each["type"].endswith((".denied", ".refused"))] == []


@pytest.mark.parametrize("name", ["pi", "opencode"])
def test_a_current_gpt_model_is_called_through_responses_with_its_reasoning(appliance, model, name):
    model.reasons = True
    model.reply = lambda request: HARNESSES[name][1]("true") if len(model.seen) == 1 else "Done."
    assert appliance.json("ask", "--harness", name, "--model", "gpt-6.3-astra", "Begin.")["answer"] == "Done."
    assert {seen.path for seen in model.seen} == {"/v1/responses"}
    [reasoning] = [item for item in model.seen[1].body["input"] if item.get("type") == "reasoning"]
    assert reasoning["encrypted_content"]


@pytest.mark.parametrize(
    ("name", "thinking", "effort"), [("claude-opus-5", "adaptive", "high"), ("claude-haiku-4-5", "enabled", None)]
)
def test_pi_asks_claude_to_think_in_the_form_that_the_model_takes(appliance, model, name, thinking, effort):
    appliance.cli("ask", "--harness", "pi", "--model", name, "--effort", "high", "Begin.")
    [seen] = model.seen
    assert seen.body["thinking"]["type"] == thinking
    assert seen.body.get("output_config", {}).get("effort") == effort


def test_codex_searches_with_its_default_model_only_where_the_policy_allows(appliance, model):
    search = Tool("exec", "text(await tools.web__run({search_query: [{q: 'cranes'}]}))")
    model.reply = lambda request: search if len(model.seen) == 1 else "Done."
    appliance.cli("ask", "--harness", "codex", "--policy", "research", "Begin.")
    assert b"scripted search result" in model.seen[-1].raw
    model.reset()
    appliance.cli("ask", "--harness", "codex", "Begin.")
    assert b"web__run" not in model.seen[0].raw


def test_it_resumes_its_conversation_with_another_model(appliance, model, harness):
    other = "gpt-6.3-astra" if harness in ("codex", "pi") else "claude-opus-5"
    name = appliance.json("ask", *options(harness), "FIRST-MARK")["id"]
    appliance.cli("ask", "--resume", name, "--model", other, "Go on.")
    assert model.seen[-1].body["model"] == other
    assert b"FIRST-MARK" in model.seen[-1].raw
    nothing = appliance.policy(harness={"models": {"allow": []}})
    appliance.cli("ask", "--resume", name, "--model", other, "--policy", nothing, "Go on.", code=2)
    assert appliance.json("asks", "show", name)["state"] == "completed"


@pytest.mark.parametrize("name", ["claude_code", "codex"])
def test_the_default_model_on_record_is_the_one_that_it_calls(appliance, model, name):
    appliance.cli("ask", "--harness", name, "Begin.")
    assert model.seen[0].body["model"] == ADAPTERS[name].known_models[0]


@pytest.mark.parametrize(
    ("allowed", "harness", "chosen"),
    [("claude-sonnet-4-*", "claude_code", "claude-sonnet-4-6"), ("gpt-5.5*", "codex", "gpt-5.5")],
)
def test_an_ask_finds_a_harness_and_a_model_that_the_policy_allows(appliance, model, allowed, harness, chosen):
    found = appliance.json("ask", "--policy", appliance.policy(harness={"models": {"allow": [allowed]}}), "Begin.")
    assert found["harness"] == harness
    assert [seen.body["model"] for seen in model.seen] == [chosen]


def test_an_answer_that_a_budget_cut_off_does_not_pass_for_a_whole_one(appliance, model):
    model.is_cut_off = lambda request: True
    policy = appliance.policy(run_budget={"tokens": 20_000})
    found = appliance.json("ask", "--harness", "pi", "--model", "gpt-5.5", "--policy", policy, "Begin.", code=1)
    assert found["detail"].startswith("run_budget is 20000 tokens")


def test_another_api_can_be_named(appliance, model):
    appliance.cli("ask", "--harness", "pi", "--model", "gpt-5.5", "--api", "chat", "Begin.")
    assert [seen.path for seen in model.seen] == ["/v1/chat/completions"]
