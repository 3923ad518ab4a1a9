import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from appliance.gateway import admission
from appliance.gateway.dialects import BY_PATH, CHAT, MESSAGES, RESPONSES, SEARCH
from appliance.gateway.schema import headers
from appliance.policy import files
from appliance.policy.decide import Grant
from appliance.policy.model import Models

URL = "https://a.invalid"
KEYS = """tools type model input messages content id url source image_url file_data audio n thinking fallbacks
    modalities definition name max_tokens stream stream_options prompt variables multi_agent commands""".split()  # noqa: SIM905
WORDS = ["text", "image", "image_url", "base64", "tool_result", "tool_search", "reasoning", "web_search", "data:,/9j/"]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
)


def grant(*tools):
    models = Models(allow=("ok*", "*/sonar*"), provider_tools=tools)
    return Grant("harness", files.load("default").harness.model_copy(update={"models": models}))


def inspect(dialect, **body):
    return admission.inspect(dialect, json.dumps({"model": "ok", **body}).encode(), True)


def said(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def added(tool):
    return said({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}})


def updated(how, tool):
    return {"input": [{"type": "configuration_update", "tools": {how: [{"definition": tool}]}}]}


@pytest.mark.parametrize(
    "raw",
    [
        b'{"model": "bad", "model": "ok"}',
        b'{"mod\\u0065l": "bad", "model": "ok"}',
        b'{"model": "ok", "Model": "bad"}',
        b'{"model": "ok", "tools": [{"type": "function", "TYPE": "web_search"}]}',
        b'{"model": "ok", "max_tokens": 9, "Max_tokens": null}',
        b'{"model": "ok", "metadata": ' + b"[" * 101 + b"]" * 101 + b"}",
        b'{"model": "ok", "messages": [{"content": [[{"type": "image_url"}]]}]}',
        b'{"model": "ok", "tools": ["web_search"]}',
        b'{"model": "ok", "a key\\nwith a line in it": 1}',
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
        admission.inspect(CHAT, raw)


REMOTE_IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
FETCHED = {"type": "web_fetch_result", "content": {"type": "document", "source": {"type": "url", "url": URL}}}
MCP = {"type": "mcp", "server_label": "a", "tunnel_id": "t"}
FEATURES = [
    (MESSAGES, {"tools": [{"type": "web_search_20250305"}]}, ["web_search_20250305"]),
    (MESSAGES, {"tools": [{"type": "not_invented_yet"}]}, ["not_invented_yet"]),
    (MESSAGES, {"tools": [{"type": "bash_20990101"}]}, ["bash_20990101"]),
    (MESSAGES, added({"type": "web_fetch_20260318"}), ["web_fetch_20260318"]),
    (
        MESSAGES,
        said(
            {"type": "compaction", "tool_changes": added({"type": "code_execution_20260521"})["messages"][0]["content"]}
        ),
        ["code_execution_20260521"],
    ),
    (MESSAGES, {"mcp_servers": [{"name": "x", "url": URL}]}, ["mcp", "remote_url"]),
    (MESSAGES, {"container": "container_1"}, ["code_execution"]),
    (MESSAGES, {"fallbacks": "default"}, ["fallbacks"]),
    (MESSAGES, {"resumption": {"type": "enabled", "token": "t"}}, ["stored_state"]),
    (MESSAGES, said({"type": "tool_result", "content": [REMOTE_IMAGE]}), ["remote_url"]),
    (MESSAGES, said({"type": "web_fetch_tool_result", "content": FETCHED}), ["remote_url"]),
    (MESSAGES, {"webhook": URL}, ["key:webhook"]),
    (MESSAGES, said({"type": "text", "text": "a", "fetch": URL}), ["key:text.fetch"]),
    (MESSAGES, said({"type": "text", "text": {"url": URL}}), ["key:text.url"]),
    (MESSAGES, said({"type": "hologram"}), ["type:hologram"]),
    (MESSAGES, {"speed": "ludicrous"}, ["value:speed=ludicrous"]),
    (CHAT, {"web_search_options": {}}, ["web_search"]),
    (CHAT, {"provider": {"order": ["a"]}}, ["key:provider"]),
    (CHAT, {"model": "ok-search-preview"}, ["web_search"]),
    (CHAT, {"model": "ok:online:nitro"}, ["web_search"]),
    (CHAT, {"model": "perplexity/sonar"}, ["web_search"]),
    (CHAT, {"models": ["Perplexity/sonar-pro"]}, ["web_search"]),
    (CHAT, said({"type": "image_url", "image_url": {"url": "//a.invalid"}}), ["remote_url"]),
    (CHAT, said({"type": "image_url", "image_url": URL}), ["remote_url"]),
    (CHAT, said({"type": "file", "file": {"file_data": URL}}), ["remote_url"]),
    (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [MCP]}]}]}, ["mcp"]),
    (RESPONSES, {"input": [{"type": "tool_search_output", "tools": [MCP]}]}, ["mcp"]),
    (RESPONSES, updated("add", {"type": "code_interpreter", "container": {"type": "auto"}}), ["code_interpreter"]),
    (RESPONSES, updated("replace", {"type": "shell", "environment": {"type": "container_auto"}}), ["shell"]),
    (RESPONSES, {"tools": [{"type": "tool_search"}]}, ["tool_search"]),
    (RESPONSES, {"tool_choice": {"type": "web_search_preview"}}, ["web_search_preview"]),
    (RESPONSES, {"input": [{"content": [{"type": "input_file", "file_url": URL}]}]}, ["remote_url"]),
    (RESPONSES, {"input": [{"content": [{"type": "input_file", "file_id": "file-1"}]}]}, ["stored_state"]),
    (RESPONSES, {"conversation": "conv_1"}, ["stored_state"]),
    (
        RESPONSES,
        {"prompt": {"id": "p", "variables": {"a": {"type": "input_image", "image_url": URL}}}},
        ["remote_url", "stored_state"],
    ),
    (RESPONSES, {"multi_agent": {"enabled": True}}, ["multi_agent"]),
    (RESPONSES, {"background": True}, ["background"]),
    (SEARCH, {"commands": {"search_query": [{"q": "cats"}]}}, ["web_search"]),
]


@pytest.mark.parametrize(("dialect", "body", "names"), FEATURES, ids=[" ".join(names) for *_, names in FEATURES])
def test_a_feature_is_refused_by_name_with_the_line_that_allows_it(dialect, body, names):
    needs = inspect(dialect, **body).needs
    line = admission.why_refused(needs, grant()).partition("would allow it: ")[2]
    assert yaml.safe_load(line) == {"harness": {"models": {"provider_tools": names}}}
    assert admission.why_refused(needs, grant(*names)) is None


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (CHAT, {"model": "bad"}),
        (CHAT, {"models": ["bad"]}),
        (MESSAGES, {"fallbacks": [{"model": "bad"}]}),
        (MESSAGES, added({"type": "advisor_20990101", "model": "bad"})),
        (RESPONSES, {"tools": [{"type": "image_generation", "svg": {"model": "bad"}}]}),
    ],
)
def test_every_model_that_a_request_names_must_be_allowed(dialect, body):
    assert "model bad" in admission.why_refused(inspect(dialect, **body).needs, grant("*"))


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (MESSAGES, {"thread": {"type": "continue", "previous_message_id": "theirs"}}),
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "theirs"}}]}),
        (RESPONSES, {"previous_response_id": "theirs"}),
        (RESPONSES, {"input": [{"id": "theirs"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "theirs", "summary": []}]}),
        (RESPONSES, {"input": [{"type": "image_generation_call", "id": "theirs", "status": "completed"}]}),
    ],
)
def test_a_reference_to_a_stored_answer_is_found(dialect, body):
    assert inspect(dialect, **body).references == ["theirs"]


SCHEMA = {"properties": {"url": {"default": URL}, "model": {}, "Model": {}}}
SKILLED_SHELL = {"type": "shell", "environment": {"type": "local", "skills": [{"name": "a", "path": "/a"}]}}
CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "a", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (MESSAGES, {"tools": [{"name": "a", "input_schema": SCHEMA}, {"type": "bash_20250124"}], "max_tokens": 0}),
        (MESSAGES, {"tools": [{"type": f"{name}_toolset_20260801"} for name in ("computer", "browser")]}),
        (MESSAGES, added({"type": "wait_20261101", "name": "wait"})),
        (MESSAGES, said({"type": "tool_use", "input": {"url": URL, "model": "x"}}, {"type": "text", "text": URL})),
        (MESSAGES, said({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": URL}]})),
        (CHAT, {"tools": [{"type": "function", "function": {"parameters": SCHEMA}}], "top_k": 4, "unset": None}),
        (CHAT, {"messages": [{"role": "assistant", "content": None, "reasoning_content": "a", "tool_calls": [CALL]}]}),
        (CHAT, said({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}})),
        (CHAT, {"model": "ok-nousresearch/hermes"}),
        (RESPONSES, {"tools": [SKILLED_SHELL, {"type": "tool_search", "execution": "client"}], "input": "hi"}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "r", "encrypted_content": "e"}], "background": False}),
    ],
)
def test_the_clients_own_tools_and_data_need_only_the_model(dialect, body):
    request = inspect(dialect, **body)
    assert request.needs == {("model", request.model)}


def test_the_providers_own_headers_are_known_or_named_and_others_are_left_behind():
    kept, needs = headers.select(
        [
            ("Anthropic-Beta", "context-1m-2025-08-07, new-2099-01-01"),
            ("anthropic-beta", "other-2099-01-01"),
            ("anthropic-workspace-id", "theirs"),
            ("X-OpenAI-Internal-Codex-Responses-Lite", "true"),
            ("openai-project", "theirs"),
            ("cookie", "theirs"),
        ]
    )
    assert set(kept) == {"anthropic-beta", "anthropic-workspace-id", "x-openai-internal-codex-responses-lite"}
    assert {name for _, name in needs} == {
        "beta:new-2099-01-01",
        "beta:other-2099-01-01",
        "header:anthropic-workspace-id",
    }


@pytest.mark.parametrize(
    ("dialect", "before", "after"),
    [
        (RESPONSES, {}, {"max_output_tokens": 2000}),
        (RESPONSES, {"max_output_tokens": None}, {"max_output_tokens": 2000}),
        (CHAT, {"max_tokens": 9000}, {"max_tokens": 2000}),
        (CHAT, {"max_tokens": 9000, "max_completion_tokens": 5}, {"max_tokens": 2000, "max_completion_tokens": 5}),
        (
            CHAT,
            {"stream": True},
            {"stream": True, "stream_options": {"include_usage": True}, "max_completion_tokens": 2000},
        ),
        (
            MESSAGES,
            {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 8999}},
            {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1500}},
        ),
    ],
)
def test_a_cap_is_lowered_in_the_requests_own_terms(dialect, before, after):
    raw = json.dumps({"model": "ok", **before}).encode()
    assert json.loads(admission.amend(admission.inspect(dialect, raw), raw, 2000)) == {"model": "ok", **after}


@given(st.sampled_from(list(BY_PATH.values())), st.dictionaries(st.sampled_from(KEYS), values, max_size=3))
def test_any_json_is_judged_or_refused(dialect, body):
    raw = json.dumps(body | {"model": "ok"}).encode()
    try:
        request = admission.inspect(dialect, raw, True)
    except admission.Refused as refusal:
        assert refusal.status == 400
    else:
        amended = admission.amend(request, raw, 2000 if dialect.output_caps else None)
        assert admission.inspect(dialect, amended).needs <= request.needs
