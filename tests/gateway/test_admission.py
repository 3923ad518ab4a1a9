import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.gateway import admission
from appliance.gateway.dialects import CHAT, MESSAGES, RESPONSES
from appliance.gateway.usage import Meter, Usage
from appliance.policy import files
from appliance.policy.decide import Grant
from appliance.policy.model import Models
from tests.support import model as scripted

GRANT = Grant("harness", files.load("default").harness.model_copy(update={"models": Models(allow=("ok*",))}))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                [
                    "tools",
                    "type",
                    "model",
                    "input",
                    "id",
                    "url",
                    "usage",
                    "message",
                    "output",
                    "audio",
                    "n",
                    "output_tokens",
                ]
            ),
            inner,
            max_size=4,
        )
    ),
)


def objection(**body):
    return admission.parse(RESPONSES, json.dumps({"model": "ok", **body}).encode()).objection(GRANT)


@pytest.mark.parametrize(
    "raw",
    [
        b'{"model": "bad", "model": "ok"}',
        b'{"mod\\u0065l": "bad", "model": "ok"}',
        b'{"model": "ok", "Model": "bad"}',
        b'{"model": "ok", "tools": [{"type": "function", "TYPE": "web_search"}]}',
        b'{"model": "ok"}{"model": "bad"}',
        b'{"model": ["ok"]}',
        b'{"model": "ok\\nbad"}',
        b'{"model": "ok", "x": NaN}',
        b'{"model": "ok", "max_tokens": "9"}',
        b'{"model": "ok", "stream": "true"}',
        '{"model": "ok"}'.encode("utf-16"),
        b'{"model": "ok", "x": ' + b"[" * 200 + b"]" * 200 + b"}",
        b'{"model": "ok", "x": [' + b"[]," * 300_000 + b"1]}",
    ],
    ids=lambda raw: repr(raw[:50]),
)
def test_a_body_that_could_be_read_two_ways_is_refused(raw):
    with pytest.raises(admission.Refused):
        admission.parse(CHAT, raw)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"model": "bad"}, "model bad"),
        ({"models": ["bad"]}, "model bad"),
        ({"tools": [{"type": "custom", "model": "bad"}]}, "model bad"),
        ({"tools": [{"type": "web_search_20250305"}]}, "web_search_20250305"),
        ({"tools": [{"type": "not_invented_yet"}]}, "not_invented_yet"),
        (
            {"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}]},
            "mcp",
        ),
        ({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "shell"),
        ({"tools": [{"type": "tool_search"}]}, "tool_search"),
        ({"mcp_servers": [{"name": "x"}]}, "mcp"),
        ({"web_search_options": {}}, "web_search"),
        ({"model": "ok-search-preview"}, "web_search"),
        (
            {
                "messages": [
                    {
                        "content": [
                            {
                                "type": "tool_result",
                                "content": [{"source": {"type": "url", "url": "https://a.invalid"}}],
                            }
                        ]
                    }
                ]
            },
            "remote_url",
        ),
        ({"messages": [{"content": [{"image_url": {"url": "//a.invalid"}}]}]}, "remote_url"),
        ({"input": [{"content": [{"type": "input_file", "file_url": "https://a.invalid"}]}]}, "remote_url"),
        ({"input": [{"content": [{"type": "input_file", "file_id": "file-1"}]}]}, "stored_state"),
        ({"conversation": "conv_1"}, "stored_state"),
        ({"type": "tool_use", "input": [{"image_url": "https://a.invalid"}]}, "remote_url"),
    ],
)
def test_what_reaches_past_the_provider_is_refused_wherever_it_sits(body, named):
    assert named in objection(**body)


def test_the_clients_own_tools_and_data_pass():
    schema = {"properties": {"url": {"default": "https://a.invalid"}, "model": {}, "Model": {}}}
    tools = [
        {"name": "a", "input_schema": schema},
        {"type": "function", "function": {"parameters": schema}},
        {"type": "bash_20250124"},
    ]
    content = [
        {"type": "tool_use", "input": {"url": "https://a.invalid", "model": "x"}},
        {"image_url": {"url": "data:image/png;base64,AA"}},
    ]
    assert objection(tools=tools, messages=[{"content": content}, {"content": "see https://a.invalid"}]) is None


@given(st.dictionaries(st.sampled_from(["tools", "input", "messages", "n", "stream"]), values))
def test_any_json_is_judged_or_refused(body):
    try:
        assert isinstance(objection(**body), str | None)
    except admission.Refused as refusal:
        assert refusal.status == 400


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
    assert meter.usage(0) == unstreamed.usage(0) == Usage(**scripted.USAGE)
    assert meter.final and meter.complete and seen == data


@given(st.sampled_from([MESSAGES, CHAT, RESPONSES]), st.lists(values, max_size=3))
def test_no_answer_breaks_the_meter(dialect, events):
    meter = Meter(dialect)
    for event in meter.events(stream(events, "\n\n")):
        meter.read_event(event)
    assert min(vars(meter.usage(10)).values()) >= 0


def test_cache_writes_and_compaction_are_counted():
    steps = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 40},
        {"type": "message", "input_tokens": 9, "output_tokens": 2},
    ]
    report = {"input_tokens": 9, "output_tokens": 2, "cache_creation_input_tokens": 7, "iterations": steps}
    (meter := Meter(MESSAGES)).read_body(json.dumps({"usage": report}).encode())
    assert meter.usage(0) == Usage(input=909, output=42, cache_write=7)


def test_a_chat_stream_is_whole_once_it_gives_a_reason_for_ending():
    meter, running = Meter(CHAT), {"choices": [{"finish_reason": None}], "usage": {"prompt_tokens": 1}}
    meter.read_event(stream([running], "\n\n"))
    assert not meter.complete and not meter.final
    meter.read_event(stream([running | {"choices": [{"finish_reason": "stop"}]}], "\n\n"))
    assert meter.complete and meter.final
