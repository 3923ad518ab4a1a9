import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.gateway import admission
from appliance.gateway.costs import Quote
from appliance.gateway.dialects import CHAT, MESSAGES, RESPONSES, SEARCH
from appliance.gateway.providers import Price, Provider
from appliance.gateway.usage import Meter, Usage, skim
from tests.support import model as scripted

PROVIDER = Provider(name="p", api="openai", url="http://127.0.0.1:9", models=("*",))
KEYS = ["type", "model", "id", "usage", "message", "output", "item", "action", "iterations", "output_tokens", "cost"]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
)


def stream(events, ending):
    return "".join(f"data: {each if isinstance(each, str) else json.dumps(each)}{ending}" for each in events).encode()


ANSWERS = [
    (MESSAGES, scripted.messages("m", "hi there")),
    (CHAT, scripted.chat("m", "hi there", True)),
    (RESPONSES, scripted.responses("m", "hi there")),
]


@given(st.sampled_from(ANSWERS), st.integers(1, 200), st.sampled_from(["\n\n", "\r\n\r\n"]))
def test_usage_is_the_same_however_a_stream_is_cut_up(answer, size, ending):
    (dialect, (whole, events)), seen = answer, b""
    meter, unstreamed, data = Meter(dialect), Meter(dialect), stream(events, ending)
    for at in range(0, len(data), size):
        for event in meter.events(data[at : at + size]):
            meter.read_event(event)
            seen += event
    unstreamed.read_body(json.dumps(whole).encode())
    assert meter.usage == unstreamed.usage == Usage(**scripted.USAGE)
    assert meter.final
    assert meter.complete
    assert seen == data


@given(st.sampled_from([MESSAGES, CHAT, RESPONSES]), st.lists(values, max_size=3))
def test_no_answer_breaks_the_meter(dialect, events):
    meter = Meter(dialect)
    for event in meter.events(stream(events, "\n\n")):
        meter.read_event(event)
    charge, _ = quote(dialect, model="gpt-5").charge(meter, 100)
    assert min(vars(charge.usage).values()) >= 0
    assert charge.usd >= 0


def test_cache_writes_and_compaction_are_counted():
    steps = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 40},
        {"type": "message", "input_tokens": 9, "output_tokens": 2},
    ]
    report = {"input_tokens": 9, "output_tokens": 2, "cache_creation_input_tokens": 7, "iterations": steps}
    (meter := Meter(MESSAGES)).read_body(json.dumps({"usage": report}).encode())
    assert meter.usage == Usage(input=909, output=42, cache_write=7)


def test_a_chat_stream_is_whole_once_it_gives_a_reason_for_ending():
    meter, running = Meter(CHAT), {"choices": [{"finish_reason": None}], "usage": {"total_tokens": 1}}
    meter.read_event(stream([running], "\n\n"))
    assert not meter.complete
    assert not meter.final
    meter.read_event(stream([running | {"choices": [{"finish_reason": "stop"}]}], "\n\n"))
    assert meter.complete
    assert meter.final


def metered(dialect, answer):
    """`answer` is a whole body, or a list of events."""
    meter = Meter(dialect)
    if isinstance(answer, dict):
        meter.read_body(json.dumps(answer).encode())
    for event in meter.events(stream(answer, "\n\n")) if isinstance(answer, list) else ():
        meter.read_event(event)
    return meter


def quote(dialect, provider=PROVIDER, **body):
    request = admission.inspect(dialect, json.dumps(body).encode())
    return Quote(provider, request, 2000)


@pytest.mark.parametrize(("dialect", "answer"), ANSWERS)
def test_a_large_answer_is_read_the_same_from_its_skimmed_part(dialect, answer):
    whole, events = answer
    skimmed, unstreamed = Meter(dialect), Meter(dialect)
    for event in skimmed.events(stream([each for each in events if each != "[DONE]"], "\n\n")):
        skimmed.read_event(event, skim(event, True))
    unstreamed.read_body(b"", skim(json.dumps(whole).encode(), False))
    for meter in (skimmed, unstreamed):
        assert (meter.usage, meter.stored, meter.final) == (
            Usage(**scripted.USAGE),
            metered(dialect, whole).stored,
            True,
        )


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize(("dialect", "answer"), ANSWERS)
def test_a_last_event_needs_no_blank_line_but_must_be_whole(dialect, answer, ending):
    data = stream(answer[1], "\n\n")
    whole, cut = Meter(dialect), Meter(dialect)
    assert b"".join(whole.events(data[:-2] + ending) + whole.last_event()) == data
    cut.events(data[:-3])
    assert cut.last_event() == []


REASONING = {"completion_tokens_details": {"reasoning_tokens": 4000}}


@pytest.mark.parametrize(
    ("report", "usage"),
    [
        ({"completion_tokens": 4010, "total_tokens": 4060} | REASONING, Usage(50, 4010)),
        ({"completion_tokens": 10, "total_tokens": 4060} | REASONING, Usage(50, 4010)),
        ({"completion_tokens": 10} | REASONING, Usage(50, 4010)),
        ({"completion_tokens": 10, "total_tokens": 4060}, Usage(50, 4010)),
        ({"completion_tokens": 10, "prompt_cache_hit_tokens": 30, "prompt_cache_miss_tokens": 20}, Usage(20, 10, 30)),
        ({"completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}}, Usage(50, 10, 900)),
    ],
)
def test_each_token_is_counted_once_however_a_server_reports_it(report, usage):
    assert metered(CHAT, {"usage": {"prompt_tokens": 50} | report}).usage == usage


def test_a_later_report_takes_nothing_back():
    def report(count):
        written = {"cache_creation_input_tokens": count, "cache_creation": {"ephemeral_1h_input_tokens": count}}
        return {"input_tokens": count, "output_tokens": 40 if not count else 1} | written

    start = {"type": "message_start", "message": {"usage": report(700)}}
    meter = metered(MESSAGES, [start, {"type": "message_delta", "usage": report(0)}])
    assert meter.usage == Usage(700, 40, 0, 700)
    assert meter.billed_extras == {"cache_write_1h_tokens": 700}


TOKENS = {"input_tokens": 1000, "output_tokens": 100}
GPT_5, OPUS, SONNET = 0.00225, 0.0075, 0.003
WRITES = {"input_tokens_details": {"cache_write_tokens": 1000}}
SEARCHES = [{"type": "web_search_call", "id": f"ws_{n}", "action": {"type": "search"}} for n in range(10)]
ADVICE = [{"type": "message"} | TOKENS, {"type": "advisor_message", "model": "claude-opus-4-8"} | TOKENS]


@pytest.mark.parametrize(
    ("dialect", "body", "answer", "usd"),
    [
        (RESPONSES, {"model": "gpt-5"}, {}, GPT_5),
        (RESPONSES, {"model": "gpt-5", "service_tier": "priority"}, {}, 2 * GPT_5),
        (RESPONSES, {"model": "gpt-5", "service_tier": "fast"}, {"service_tier": "priority"}, 2 * GPT_5),
        (RESPONSES, {"model": "gpt-5", "service_tier": "priority"}, {"service_tier": "default"}, GPT_5),
        (RESPONSES, {"model": "gpt-5", "service_tier": "flex"}, {"service_tier": "flex"}, GPT_5 / 2),
        (RESPONSES, {"model": "gpt-5", "service_tier": "ultrafast"}, {}, 6 * GPT_5),
        (RESPONSES, {"model": "gpt-5", "tools": [{"type": "web_search"}]}, {"output": SEARCHES}, GPT_5 + 0.1),
        (RESPONSES, {"model": "gpt-4o", "tools": [{"type": "web_search_preview"}]}, {"output": SEARCHES}, 0.2535),
        (RESPONSES, {"model": "gpt-6.2-sol"}, {"usage": TOKENS | WRITES}, 0.0035),
        (
            RESPONSES,
            {"model": "gpt-6.2-sol", "prompt_cache_options": {"ttl": "12h"}},
            {"usage": TOKENS | WRITES},
            0.005,
        ),
        (CHAT, {"model": "gpt-5-search-api"}, {}, GPT_5 + 0.025),
        (CHAT, {"model": "gpt-5", "models": ["claude-opus-4-8"]}, {"model": "claude-opus-4-8"}, OPUS),
        (CHAT, {"model": "gpt-5"}, {"usage": TOKENS | {"cost": 0.004}}, 0.004),
        (CHAT, {"model": "anthropic/claude-opus-4.8:nitro"}, {}, OPUS),
        (CHAT, {"model": "us.anthropic.claude-sonnet-4-5-20250929-v1:0"}, {}, 0.0045),
        (CHAT, {"model": "azure/gpt-5"}, {}, GPT_5),
        (CHAT, {"model": "ft:gpt-4o-mini-2024-07-18:org::abc"}, {}, 0.00042),
        (MESSAGES, {"model": "claude-opus-4-8", "speed": "fast"}, {}, 2 * OPUS),
        (MESSAGES, {"model": "claude-opus-4-8", "speed": "fast"}, {"usage": TOKENS | {"speed": "standard"}}, OPUS),
        (MESSAGES, {"model": "claude-opus-4-8", "inference_geo": "us"}, {}, 1.1 * OPUS),
        (
            MESSAGES,
            {"model": "claude-sonnet-5", "tools": [{"type": "advisor_20260301", "model": "claude-opus-4-8"}]},
            {"usage": TOKENS | {"iterations": ADVICE}},
            SONNET + OPUS,
        ),
    ],
)
def test_a_call_is_priced_as_it_was_served_and_held_for_no_less(dialect, body, answer, usd):
    quoted = quote(dialect, **body)
    charge, estimated = quoted.charge(metered(dialect, {"usage": TOKENS} | answer), 200)
    assert (charge.usd, estimated) == (pytest.approx(usd), False)
    assert quoted.at(200).usd >= charge.usd


def test_a_tier_that_was_not_asked_for_is_priced_too():
    charge, _ = quote(CHAT, model="gpt-5").charge(metered(CHAT, {"usage": TOKENS, "service_tier": "priority"}), 100)
    assert charge.usd == pytest.approx(2 * GPT_5)


@pytest.mark.parametrize(
    ("answer", "usd"),
    [
        ({"usage": TOKENS, "model": "marco-o1"}, None),
        ({"usage": TOKENS, "model": "gpt-5"}, GPT_5),
        ({"choices": [{"usage": TOKENS}], "model": "gpt-5"}, GPT_5),
        ({"usage": TOKENS | {"cost": 0.025, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}}, 0.525),
    ],
)
def test_a_model_with_no_price_costs_what_its_answer_shows(answer, usd):
    charge, _ = quote(CHAT, model="my-deployment").charge(metered(CHAT, answer), 100)
    assert charge.usd == pytest.approx(usd)


def test_an_operators_price_is_for_the_standard_tier():
    own = PROVIDER.model_copy(update={"price": Price(input=1, output=10)})
    charge, _ = quote(CHAT, own, model="mine", service_tier="priority").charge(metered(CHAT, {"usage": TOKENS}), 100)
    assert charge.usd == pytest.approx(2.5 * 0.002)


def test_codexs_searches_are_priced_by_the_query():
    quoted = quote(SEARCH, model="gpt-5", commands={"search_query": [{"q": "a"}, {"q": "b"}]})
    charge, _ = quoted.charge(metered(SEARCH, {"output": "found"}), 0)
    assert (charge.usage, charge.usd) == (Usage(), pytest.approx(0.02))


CREATED = {"type": "response.created", "response": {"id": "resp_1"}}
THINKING = {"type": "response.output_item.added", "item": {"type": "reasoning", "id": "rs_1"}}
FAILED = {"type": "response.failed", "response": {"usage": None}}


@pytest.mark.parametrize(
    ("dialect", "answer", "usage"),
    [
        (RESPONSES, [CREATED], Usage(2000, 8000)),
        (RESPONSES, [CREATED, THINKING, FAILED], Usage(2000, 8000)),
        (RESPONSES, {"status": "queued", "usage": None}, Usage(2000, 8000)),
        (CHAT, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}, Usage(2000, 8000)),
        (CHAT, {"usage": {"prompt_tokens": 7}}, Usage(7, 8000)),
        (MESSAGES, [{"type": "message_start", "message": {"usage": TOKENS}}], Usage(1000, 8000)),
    ],
)
def test_unknown_usage_is_recorded_as_what_could_be_billed(dialect, answer, usage):
    charge, estimated = quote(dialect, model="gpt-5").charge(metered(dialect, answer), 8000)
    assert (charge.usage, estimated) == (usage, True)
    assert charge.usd == pytest.approx((usage.input * 1.25 + usage.output * 10) / 1e6)


@pytest.mark.parametrize(("dialect", "events"), [(RESPONSES, [CREATED, FAILED]), (CHAT, [{"error": {"code": 502}}])])
def test_a_stream_that_the_provider_fails_before_any_output_costs_nothing(dialect, events):
    charge, _ = quote(dialect, model="gpt-5").charge(metered(dialect, events), 8000)
    assert (charge.usage, charge.usd) == (Usage(), 0)
