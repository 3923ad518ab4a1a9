"""One contract for every real harness. Each runs in its sandbox, against a scripted model."""

import json
from collections import Counter

import pytest

from tests.support.appliance import EXAMPLES, eventually
from tests.support.model import HARNESSES, ModelServer, Tool
from tests.support.servers import Site, self_signed

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

SKILL = "---\nname: folding\ndescription: Folds.\n---\nFold it.\n"


@pytest.fixture(params=HARNESSES)
def harness(request):
    return request.param


def start(appliance, harness, *options, **agents):
    agents = {"runtime": harness, "model": HARNESSES[harness][0], "skills": ["folding"], **agents}
    files = {"folding/SKILL.md": SKILL, "role.md": "ROLE-MARK"}
    return appliance.run(
        appliance.task(files=files, agents=agents, task={"description": "TASK-MARK"}), "--detach", *options
    )


def turns(appliance, run, count):
    eventually(lambda: len(appliance.events("turn.ended", run=run)) >= count, 120)
    appliance.cli("runs", "stop", run)
    return [event["data"] for event in appliance.events("turn.ended", run=run)]


def test_it_edits_submits_hears_a_heartbeat_and_resumes_in_a_new_container(appliance, model, harness):
    def reply(request):
        text, shell = request.raw.decode(), HARNESSES[harness][1]
        if "EDIT-MARK" not in text:
            return shell("echo 'def value(): return 4' > solution.py; coral eval -m EDIT-MARK; sleep 1")
        if "BEAT-MARK" not in text:
            return shell("sleep 1")
        return "ANSWER-MARK"

    model.reply = reply
    beats, options = [{"name": "reflect", "every": 1, "prompt": "BEAT-MARK"}], {"effort": "low", "role_file": "role.md"}
    run = start(appliance, harness, count=2, heartbeat=beats, runtime_options=options)
    eventually(lambda: all(len(appliance.printed(run, agent)) >= 2 for agent in ("agent-1", "agent-2")), 180)
    ended = turns(appliance, run, 4)

    assert ended[0]["outcome"] == "completed", ended[0]
    assert len(ended[0]["consumed"]) == 3, ended[0]  # begin, result and heartbeat
    assert [each["score"] for each in appliance.attempts(run)] == [4, 4]
    first = model.seen[0]
    assert all(mark in first.raw for mark in (b"TASK-MARK", b"folding", b"ROLE-MARK"))
    assert first.body["model"] == HARNESSES[harness][0]
    assert b'"low"' in first.raw
    assert b"librarian" in first.raw or harness in ("pi", "codex")
    assert any(b"ANSWER-MARK" in seen.raw and b"Carry on" in seen.raw for seen in model.seen)
    calls = list(appliance.ledger().calls(run=run))
    assert {call["verdict"] for call in calls} == {"allowed"}
    by_agent = Counter(
        name for seen in model.seen for name in ("agent-1", "agent-2") if f"You are {name}".encode() in seen.raw
    )
    assert by_agent == Counter(call["principal"].rpartition("/")[2] for call in calls)
    assert by_agent.total() == len(model.seen)


@pytest.mark.parametrize("name", ["claude_code", "codex"])
def test_the_command_in_the_readme_works_with_the_default_model(appliance, model, name):
    run = appliance.run(EXAMPLES / "circle-packing", f"agents.runtime={name}", "policy.run_budget.usd=20", "--detach")
    assert turns(appliance, run, 1)[0]["outcome"] == "completed"
    assert {call["verdict"] for call in appliance.ledger().calls(run=run)} == {"allowed"}


def test_a_refusal_fails_the_turn_promptly(fresh, harness):
    def withdraw_the_model(_request):
        fresh.cli("policy", "apply", fresh.policy(harness={"models": {"allow": ["other"]}}))
        return HARNESSES[harness][1]("true")

    with ModelServer() as model:
        fresh.add_providers(model)
        model.reply = withdraw_the_model
        first = turns(fresh, start(fresh, harness), 1)[0]
    assert first["outcome"] == "failed"
    assert "is not allowed" in first["detail"]
    assert len(model.seen) == 1
    assert 1 <= sum(call["count"] for call in fresh.ledger().calls(turn=first["id"], verdict="denied")) <= 3


def test_the_turn_cap(appliance, model, harness):
    model.reply = lambda request: HARNESSES[harness][1](f"echo {len(model.seen)}")
    first = turns(appliance, start(appliance, harness, max_turns=2), 1)[0]
    assert first["outcome"] == "completed"
    assert len(list(appliance.ledger().calls(turn=first["id"], verdict="allowed"))) == 2


def test_a_rewind_branches_the_conversation(appliance, model, harness):
    model.reply = lambda request: "ANSWER-MARK"
    run = start(appliance, harness)
    before = len(turns(appliance, run, 1))
    model.seen.clear()
    appliance.cli("runs", "resume", run, "--from", appliance.json("show", run)["seed"], "--detach")
    assert turns(appliance, run, before + 1)[before]["outcome"] == "completed"
    assert b"ANSWER-MARK" in model.seen[0].raw
    assert len({event["data"]["conversation"] for event in appliance.events("turn.conversation", run=run)}) == 2


def test_any_harness_that_speaks_the_protocol_is_only_configuration(appliance, model):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": "http://localhost:4000/v1"},
        "models": {"gpt-5": {}},
    }
    env = {
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_CONFIG_CONTENT": json.dumps({"model": "p/gpt-5", "provider": {"p": provider}}),
    }
    agents = {"runtime": "acp", "runtime_options": {"image": "opencode", "command": ["opencode", "acp"], "env": env}}
    run = appliance.run(appliance.task(agents=agents, task={"description": "TASK-MARK"}), "--detach")
    assert turns(appliance, run, 1)[0]["outcome"] == "completed"
    assert any(b"TASK-MARK" in seen.raw for seen in model.seen)


def test_claude_code_fetches_a_page_that_the_policy_allows(appliance, model, tmp_path):
    def reply(request):
        if len(model.seen) == 1:
            return Tool("WebFetch", {"url": f"https://127.0.0.1:{site.port}/", "prompt": "Read it."})
        return "Done."

    model.reply = reply
    with Site({"/": b"<p>PAGE-MARK</p>"}, self_signed(tmp_path / "site.pem")) as site:
        models = {"allow": [HARNESSES["claude_code"][0]], "provider_tools": ["web_search*"]}
        egress = [{"host": "127.0.0.1", "port": site.port, "private": True}]
        policy = appliance.policy(harness={"models": models, "egress": egress})
        trusting = {"env": {"NODE_TLS_REJECT_UNAUTHORIZED": "0"}}
        run = start(appliance, "claude_code", "--policy", policy, runtime_options=trusting)
        turns(appliance, run, 1)
    assert any(b"PAGE-MARK" in seen.raw for seen in model.seen)
    assert [each["data"] for each in appliance.events(run=run) if each["type"].endswith((".denied", ".refused"))] == []
