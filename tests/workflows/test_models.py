"""Which model work calls, when it starts and when it resumes."""

from types import SimpleNamespace

import pytest

from appliance.errors import BadInput
from appliance.gateway.providers import Key, Provider, Providers
from appliance.policy import files
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import HarnessConfig
from appliance.turns.preflight import Models
from tests.support.appliance import eventually
from tests.support.skills import script_file, workflow

SAY_MODEL = "--command", "echo $CORAL_MODEL"


@pytest.fixture
def choose(tmp_path):
    def choose(harness, allow=("*",), served=("*",), api="anthropic", named=None):
        providers = Providers(tmp_path)
        providers.save(Provider(name="only", api=api, url="http://localhost", models=served), Key("key"))
        (tmp_path / "policy.yaml").write_text(f"harness: {{models: {{allow: {list(allow)}}}}}")
        models = Models(providers, SimpleNamespace(effective=lambda policy: policy, host=None))
        said = []
        return models.choose(harness, named, files.load(str(tmp_path / "policy.yaml")), said.append), said

    return choose


def test_a_default_that_is_allowed_and_a_model_that_is_named_are_left_alone(choose):
    assert choose("claude_code") == (None, [])
    assert choose("claude_code", allow=["claude-sonnet-*"], named="opus") == ("opus", [])
    assert choose("command", allow=[]) == (None, [])


def test_the_newest_model_that_is_allowed_replaces_a_default_that_is_not(choose):
    model, [said] = choose("claude_code", allow=["claude-haiku-*", "claude-sonnet-4-*"])
    assert model == "claude-sonnet-4-6"
    assert "claude-sonnet-4-6, because the policy does not allow" in said


def test_it_must_have_a_provider_too(choose):
    model, [said] = choose("codex", served=["gpt-5*"], api="openai")
    assert model == "gpt-5.6-sol"
    assert "no provider serves" in said


@pytest.mark.parametrize("where", ["allow", "served"])
def test_a_model_that_the_harness_does_not_know_will_do_if_it_is_named_in_full(choose, where):
    assert choose("codex", api="openai", **{where: ["mine-*", "local-1"]})[0] == "local-1"


def test_with_no_model_to_call_it_says_what_would_allow_one(choose):
    with pytest.raises(BadInput, match=r"--model.*This policy line would allow it"):
        choose("claude_code", allow=["mine-*"])
    with pytest.raises(BadInput, match="provider add NAME --api openai"):
        choose("codex")


def test_work_that_could_call_no_model_does_not_start(appliance, model):
    policy = appliance.policy(harness={"models": {"allow": []}})
    before = len(appliance.events("ask.started")), len(appliance.events("run.started"))
    for words in (["ask", "Go."], ["run", appliance.task()], ["workflow", "run", script_file(appliance, "pass")]):
        assert "has no model to call" in appliance.cli(*words, "--policy", policy, code=2).stderr
    assert (len(appliance.events("ask.started")), len(appliance.events("run.started"))) == before


@pytest.mark.parametrize(
    ("harness", "named", "requested"),
    [
        ("claude_code", "claude-opus-5[1m]", "claude-opus-5"),
        ("claude_code", "opus", None),
        ("pi", "anthropic/claude-opus-5", "claude-opus-5"),
        ("command", "anything-1", None),
    ],
)
def test_a_model_is_checked_by_the_name_that_requests_will_give(harness, named, requested):
    assert ADAPTERS[harness](HarnessConfig("", model=named)).requested_model == requested


def test_an_ask_that_names_a_model_which_is_not_allowed_does_not_start(appliance, model):
    policy = appliance.policy(harness={"models": {"allow": ["claude-sonnet-*"]}})
    refused = appliance.cli("ask", "--model", "claude-opus-5", "--policy", policy, "Go.", code=2)
    assert "model claude-opus-5 is not allowed" in refused.stderr


def test_an_ask_resumes_with_another_model_and_keeps_it(appliance):
    name = appliance.json("ask", *SAY_MODEL, "--model", "first", "Go.")["id"]
    assert appliance.json("ask", "--resume", name, "--model", "second", "Again.")["answer"] == "second"
    assert appliance.json("ask", "--resume", name, "Again.")["answer"] == "second"


def test_a_workflow_resumes_with_another_model_for_the_calls_that_are_left(appliance):
    name = workflow(appliance, "result = [agent('One.')]", *SAY_MODEL, "--model", "first")["id"]
    longer = script_file(appliance, "result = [agent('One.'), agent('Two.')]")
    assert appliance.json("workflow", "resume", name, longer, "--model", "second")["result"] == ["first", "second"]


def test_a_run_resumes_with_another_model(appliance):
    task = appliance.scripted("echo $CORAL_MODEL", stop=None, agents={"model": "first"})
    run = appliance.run(task, "--detach")
    appliance.cli("runs", "stop", run)
    appliance.cli("runs", "resume", run, "agents.model=second", "--detach")
    eventually(lambda: "second\n" in appliance.printed(run))
    appliance.cli("runs", "stop", run)
