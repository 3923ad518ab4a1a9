"""Adapters do no I/O, so these need no harness. `test_harnesses.py` holds the real ones to the same behaviour."""

import json

import pytest

from appliance.turns.harnesses import families
from appliance.turns.harnesses.adapter import HarnessConfig
from appliance.turns.harnesses.codex import RETRY_PAUSES, Codex


@pytest.mark.parametrize(
    ("api", "models"),
    [
        ("messages", ["claude-opus-5", "anthropic/claude-haiku-4-5"]),
        ("responses", ["gpt-5", "gpt-5.5", "openai/gpt-6.3-astra", "gpt-10", "o3", "o4-mini"]),
        ("chat", ["gpt-4o", "gpt-4.1", "gpt-35-turbo", "gpt-5-chat-latest", "gpt-oss-120b", "olmo-2", "qwen3"]),
    ],
)
def test_a_model_goes_to_the_api_that_takes_it(api, models):
    assert {HarnessConfig("", model=model).route[0] for model in models} == {api}


@pytest.mark.parametrize(
    ("is_adaptive", "models"),
    [
        (True, ["claude-sonnet-4-6", "claude-opus-4.8", "claude-opus-5", "claude-fable-5-2", "claude-mythos-preview"]),
        (False, ["claude-haiku-4-5-20251001", "claude-sonnet-4-20250514", "claude-3-7-sonnet-latest", "glm-5"]),
    ],
)
def test_which_models_think_adaptively(is_adaptive, models):
    assert {families.thinks_adaptively(model) for model in models} == {is_adaptive}


def sent(adapter):
    messages = [json.loads(line) for line in adapter.outbox.splitlines()]
    adapter.outbox.clear()
    return messages


def notify(codex, method, thread="main", **params):
    codex.receive({"method": method, "params": {"threadId": thread, **params}})


def fail_turn(codex, info):
    notify(codex, "turn/started", turn={"id": "turn"})
    notify(codex, "turn/completed", turn={"status": "failed", "error": {"message": "no", "codexErrorInfo": info}})


@pytest.fixture
def codex():
    adapter = Codex(HarnessConfig(""))
    adapter.begin("Go.")
    adapter.receive({"id": 1, "result": {}})
    adapter.receive({"id": 2, "result": {"thread": {"id": "main"}}})
    sent(adapter)
    return adapter


@pytest.mark.parametrize("info", [{"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "serverOverloaded"])
def test_codex_waits_out_congestion_but_not_for_ever(codex, info):
    for pause in RETRY_PAUSES:
        fail_turn(codex, info)
        [retry] = sent(codex)
        assert (retry["method"], retry["params"]["input"]) == ("turn/start", [])
        assert codex.pause == pause
    fail_turn(codex, info)
    assert not codex.ending.completed


def test_an_answer_from_the_model_gives_codex_its_retries_back(codex):
    for _ in range(2 * len(RETRY_PAUSES)):
        fail_turn(codex, "rateLimitExceeded")
        notify(codex, "item/completed", item={"type": "commandExecution"})
    assert not codex.finished


def test_codex_does_not_retry_a_spent_quota(codex):
    fail_turn(codex, "usageLimitExceeded")
    assert codex.finished


def test_only_its_own_refusal_ends_a_codex_turn(codex):
    def error(status):
        info = {"responseStreamDisconnected": {"httpStatusCode": status}}
        return {"message": "Reconnecting", "additionalDetails": "the reason", "codexErrorInfo": info}

    notify(codex, "error", error=error(None))
    notify(codex, "error", error=error(429))
    notify(codex, "error", thread="a subagent", error=error(403))
    assert not codex.finished
    notify(codex, "error", error=error(403))
    notify(codex, "turn/completed", turn={"status": "interrupted"})
    assert (codex.ending.completed, codex.ending.detail) == (False, "the reason")
