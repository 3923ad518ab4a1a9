import asyncio
import json
import sqlite3
from types import SimpleNamespace

import pytest

from appliance.documents import Document
from appliance.gateway import admission
from appliance.gateway.budgets import Budgets, OutOfBudget
from appliance.gateway.costs import FREE, USUAL_ANSWER, Charge, Quote
from appliance.gateway.dialects import CHAT, MESSAGES, RESPONSES
from appliance.gateway.prices import price
from appliance.gateway.prompts import Counts
from appliance.gateway.providers import Provider
from appliance.gateway.usage import Usage
from appliance.policy import ceiling, files
from appliance.policy.host import HostPolicy
from appliance.policy.model import Policy

PROVIDER = Provider(name="p", api="openai", url="http://127.0.0.1:9", models=("*",))
DEFAULT = Document(files.load("default").model_dump(mode="json"), {})


def policy(kind=Policy, **keys):
    return Document(keys, {}).over(DEFAULT).validate(kind)


def caller(name="run/agent", host=None, **keys):
    grant = ceiling.grant(ceiling.effective(policy(**keys), host), "harness", host)
    return SimpleNamespace(principal=name, run=name.partition("/")[0], grant=grant)


def budgets(host=None):
    database = sqlite3.connect(":memory:")
    for table in ("spend", "calls"):
        database.execute(f"CREATE TABLE {table} (principal, run, time, input, output, cache_read, cache_write, usd)")
    return Budgets(SimpleNamespace(database=database), lambda: host)


def inspect(dialect, **body):
    return admission.inspect(dialect, json.dumps(body).encode(), True)


def quote(dialect=RESPONSES, prompt=50_000, **body):
    return Quote(PROVIDER, inspect(dialect, **{"model": "gpt-6.3-astra"} | body), prompt)


def soon(work):
    return asyncio.wait_for(work, 1)


@pytest.mark.parametrize(
    ("work", "host", "usd"),
    [
        ({}, None, 20),
        ({"run_budget": {"tokens": 10**9}}, None, 20),
        ({"run_budget": {"usd": 50}}, None, 50),
        ({"harness": {"models": {"budget": {"usd": 5}}}}, None, 20),
        ({"harness": {"models": {"budget": {"usd": 100}}}}, None, None),
        ({"default_budget": {"usd": None}}, {}, None),
        ({"run_budget": {"usd": 50}}, {}, 50),
        ({}, {"run_budget": {"usd": 500}}, 20),
        ({}, {"run_budget": {"usd": 3}}, 3),
    ],
)
def test_the_default_budget_gives_way_only_to_the_works_own(work, host, usd):
    effective = ceiling.effective(policy(**work), None if host is None else policy(HostPolicy, **host))
    assert effective.work_usd == usd
    assert (f"${usd} " in (effective.budget_notice() or "")) == (usd is not None)


def test_the_notice_shows_each_budget_that_binds():
    named = policy(run_budget={"usd": 50, "tokens": 100_000}, harness={"models": {"budget": {"usd": 5}}})
    notice = ceiling.effective(named, None).budget_notice()
    assert notice == "Budget: $50 or 100,000 tokens for this work; $5 for each agent."


async def test_a_model_with_no_price_stops_once_its_answers_show_the_budget_spent():
    shared = budgets()
    shared.settle(await shared.reserve(caller(), quote(model="alias")), Charge(Usage(), 21))
    assert await shared.reserve(caller(), quote(model="local"))
    with pytest.raises(OutOfBudget, match="default_budget is"):
        await shared.reserve(caller(), quote(model="alias"))


async def test_a_model_is_given_no_cap_above_its_own_limit():
    assert (
        await budgets().reserve(caller(run_budget={"usd": 1}), quote(CHAT, model="gpt-4-turbo"))
    ).lowered_cap is None


def test_a_policy_that_was_stored_with_no_default_budget_is_unchanged():
    stored = DEFAULT.without("default_budget").data
    assert Policy.model_validate(stored).model_dump(mode="json") == stored


async def test_a_cap_is_lowered_only_as_far_as_it_must_be():
    tight = await budgets().reserve(caller(run_budget={"usd": 1}), quote(max_output_tokens=100_000))
    assert 0.999 < tight.charge.usd <= 1
    assert (await budgets().reserve(caller(), quote(max_output_tokens=100_000))).lowered_cap is None


async def test_each_answer_and_each_model_of_a_request_is_held_for():
    one = await budgets().reserve(caller(), quote(CHAT, max_tokens=1000))
    many = await budgets().reserve(caller(), quote(CHAT, max_tokens=1000, n=3, models=["gpt-6.3-astra"]))
    assert many.charge.usage == Usage(2 * one.charge.usage.input, 6000)


async def test_eight_agents_on_the_dearest_default_model_work_at_once_under_the_default_budget():
    shared = budgets()
    holds = [await soon(shared.reserve(caller(f"run/agent-{n}"), quote())) for n in range(8)]
    assert min(hold.cap for hold in holds) >= USUAL_ANSWER
    assert sum(hold.charge.usd for hold in holds) <= 20


async def test_a_call_waits_only_for_calls_that_hold_what_it_lacks():
    host = policy(HostPolicy, daily_spend={"usd": 1000})
    shared, poor = budgets(host), caller("a/agent", host, run_budget={"usd": 1})
    await shared.reserve(caller("b/agent", host), quote())
    first = await soon(shared.reserve(poor, quote()))
    with pytest.raises(OutOfBudget, match="run_budget is"):
        await soon(shared.reserve(poor, quote(prompt=200_000)))
    second = asyncio.create_task(shared.reserve(poor, quote()))
    await asyncio.sleep(0)
    assert not second.done()
    shared.settle(first, FREE)
    assert (await soon(second)).cap == first.cap


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize(("dialect", "model"), [(MESSAGES, "claude-opus-5-6"), (RESPONSES, "gpt-6.3-astra")])
async def test_a_conversation_spends_most_of_a_budget_and_never_more(dialect, model, is_cached):
    shared, agent, counts, spent, cached = budgets(), caller(run_budget={"usd": 5}), Counts(), 0, 0
    history = [{"role": "user", "content": "word" * 12_000}]
    with pytest.raises(OutOfBudget):
        while True:
            request = inspect(dialect, model=model, **{dialect.conversation: history})
            prompt = min(request.prompt, counts.bound("a", request.prefixes) or request.prompt)
            hold = await shared.reserve(agent, Quote(PROVIDER, request, prompt))
            tokens = sum(len(each["content"]) for each in history) // 4
            usage = Usage(output=min(hold.cap, 400), cache_read=cached, cache_write=tokens - cached)
            shared.settle(hold, charge := Charge(usage, price(PROVIDER, model, usage)))
            counts.remember("a", request.prefixes, tokens)
            spent, cached = spent + charge.usd, tokens if is_cached else 0
            history.append({"role": "user", "content": "word" * 800})
    assert 4 <= spent <= 5


def test_a_count_holds_only_for_the_same_caller_settings_and_messages():
    def marked(text):
        return {"role": "user", "content": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]}

    def bound(owner="a", first="long" * 9000, **settings):
        messages = [{"role": "user", "content": first}, marked("next")]
        return counts.bound(owner, inspect(MESSAGES, **{"model": "m", "messages": messages} | settings).prefixes)

    counts = Counts()
    counts.remember("a", inspect(MESSAGES, model="m", messages=[marked("long" * 9000)]).prefixes, 9000)
    assert 9000 < bound() == bound(max_tokens=5) < 9200
    assert [bound(owner="b"), bound(first="song" * 9000), bound(system="s"), bound(model="n")] == [None] * 4


def test_a_deferred_tool_is_counted_each_time_that_it_is_shown():
    tools = [{"name": "big", "description": "word" * 10_000, "defer_loading": True}]
    shown = {"role": "user", "content": [{"type": "tool_reference", "tool_name": "big"}] * 3}
    request = inspect(MESSAGES, model="m", tools=tools, messages=[shown])
    assert request.prefixes[1].rest > 120_000
    assert request.prompt > 120_000
