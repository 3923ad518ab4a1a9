"""Holds the gateway's schema to the official SDKs, so that upgrading one shows what is new in its API."""

import collections.abc
import types
import typing
from typing import get_args, get_origin

import anthropic.types
import anthropic.types.beta
import anthropic.types.beta.message_count_tokens_params as beta_count
import anthropic.types.beta.message_create_params as beta_messages
import anthropic.types.message_count_tokens_params as count
import anthropic.types.message_create_params as messages
import openai.types.beta.response_compact_params as beta_compact
import openai.types.beta.response_create_params as beta_responses
import openai.types.beta.responses.input_token_count_params as beta_input_tokens
import openai.types.chat.completion_create_params as chat
import openai.types.responses.input_token_count_params as input_tokens
import openai.types.responses.response_compact_params as compact
import openai.types.responses.response_create_params as responses
import pytest
import typing_extensions
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from appliance.gateway.dialects import BY_PATH
from appliance.gateway.schema import headers, rules

REQUESTS = [
    ("/v1/messages", messages.MessageCreateParamsStreaming),
    ("/v1/messages", beta_messages.MessageCreateParamsStreaming),
    ("/v1/messages/count_tokens", count.MessageCountTokensParams),
    ("/v1/messages/count_tokens", beta_count.MessageCountTokensParams),
    ("/v1/chat/completions", chat.CompletionCreateParamsStreaming),
    ("/v1/responses", responses.ResponseCreateParamsStreaming),
    ("/v1/responses", beta_responses.ResponseCreateParamsStreaming),
    ("/v1/responses/compact", compact.ResponseCompactParams),
    ("/v1/responses/compact", beta_compact.ResponseCompactParams),
    ("/v1/responses/input_tokens", input_tokens.InputTokenCountParams),
    ("/v1/responses/input_tokens", beta_input_tokens.InputTokenCountParams),
]
SENT_AS_HEADERS = {"betas", "user_profile_id", "workspace_id"}
# These are for the provider's other APIs, or choose whose account is used.
REFUSED_FLAGS = rules.words("""
    admin-ip-allowlist-2026-10-22 admin-user-sign-out-2026-10-08 agent-memory-2026-07-22
    analytics-usage-cost-2026-08-24 ce-claude-code-managed-settings-2026-10-06 ce-connectors-2026-09-16
    ce-plugins-2026-09-01 ce-project-tags-2026-10-09 dreaming-2026-04-21 efs-2026-10-01
    experimental-claude-tag-2026-10-21 google-managed-data-controls-2026-09-01 managed-agents-2026-04-01
    mcp-tunnels-2026-06-22 platform-efs-attestation-2026-11-05 spend-limit-reads-2026-09-26
    telemetry-destinations-2026-08-11 user-profiles-2026-03-24 user-profiles-2026-08-18 user-profiles-2026-09-04
    user-profiles-billing-2026-10-01 webhooks-2026-10-07
""")


def alternatives(hint):
    """Each type that a value, or an element of a list, may have."""
    origin = get_origin(hint)
    if hasattr(hint, "__value__"):
        yield from alternatives(hint.__value__)
    elif origin in (typing.Union, types.UnionType):
        for each in get_args(hint):
            yield from alternatives(each)
    elif origin in (None, typing.Literal, typing_extensions.Literal, dict, collections.abc.Mapping):
        yield hint
    else:
        yield from alternatives(get_args(hint)[0])


def literals(hint):
    kinds = (typing.Literal, typing_extensions.Literal)
    return [value for each in alternatives(hint) if get_origin(each) in kinds for value in get_args(each)]


def unclassified(hint, rule, path, seen):
    while isinstance(rule, rules.Wrapper):
        rule = rule.inner
    if isinstance(rule, rules.OneOf):
        yield from (f"{path}={value}" for value in literals(hint) if value not in (*rule.values, *rule.features))
    for shape in filter(is_typeddict, alternatives(hint)):
        if (shape, rule) in seen or rule is rules.DATA:
            continue
        seen.add((shape, rule))
        fields = get_type_hints(shape)
        if isinstance(rule, rules.Types):
            for kind in literals(fields.get("type")):
                hosted = rule.hosted.get(rule.family(kind)) if isinstance(rule, rules.Tools) else None
                if inner := rule.rules.get(kind, hosted):
                    yield from unclassified(shape, inner, f"{path}[{kind}]", seen)
                else:
                    yield f"{path}[{kind}]"
            continue
        for name, inner in fields.items():
            if isinstance(rule, rules.Keys) and name in rule.rules:
                yield from unclassified(inner, rule.rules[name], f"{path}.{name}", seen)
            elif path or name not in SENT_AS_HEADERS:
                yield f"{path}.{name}"


@pytest.mark.parametrize(("path", "request_type"), REQUESTS, ids=[each.__module__ for _, each in REQUESTS])
def test_all_that_an_sdk_can_send_is_classified(path, request_type):
    assert list(unclassified(request_type, BY_PATH[path].shape, "", set())) == []


def test_every_beta_flag_of_the_sdks_is_classified():
    flags = literals(anthropic.types.AnthropicBetaParam)
    flags += literals(get_type_hints(beta_responses.ResponseCreateParamsStreaming)["betas"])
    assert len(flags) > 50
    assert set(flags) - headers.INERT_FLAGS == REFUSED_FLAGS


def test_the_walk_finds_what_is_new():
    class Block(TypedDict):
        type: typing.Literal["text", "hologram"]
        colour: str

    class Message(TypedDict):
        content: str | list[Block]

    class Request(TypedDict):
        messages: list[Message]
        speed: typing.Literal["fast", "ludicrous"] | None
        relay_to: str

    assert list(unclassified(Request, BY_PATH["/v1/messages"].shape, "", set())) == [
        ".messages.content[text].colour",
        ".messages.content[hologram]",
        ".speed=ludicrous",
        ".relay_to",
    ]
