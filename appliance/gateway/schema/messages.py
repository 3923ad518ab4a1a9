"""Anthropic's Messages API."""

from typing import Any

from appliance.gateway.schema.rules import (
    BUILT_IN_TOOL_TOKENS,
    CACHE_CONTROL,
    DATA,
    IMAGE_DATA,
    IMAGE_URL,
    MODEL,
    OTHER_MODEL,
    PREVIOUS_ANSWER,
    REFERENCE,
    REMOTE,
    SHOWN_TOOL,
    STORED,
    Conversation,
    Feature,
    Findings,
    Keys,
    Malformed,
    Noted,
    OneOf,
    PlainOr,
    Tools,
    Types,
    adds,
    chooses,
)

FORMAT_TOKENS = 1024

_TYPED = Keys("type")
_CACHED = _TYPED.having(cache_control=CACHE_CONTROL)
_COUNT = _TYPED.having("value")

# Tools

_TOOL = _CACHED.having("name allowed_callers defer_loading strict")
_BUILT_IN = _TOOL.having(input_examples=DATA)
_WEB = _TOOL.having("allowed_domains blocked_domains max_uses response_inclusion")


def _note_output_cap(cap: Any, found: Findings) -> None:
    if type(cap) is not int or not 0 <= cap < 1 << 31:
        raise Malformed("`max_tokens` must be a whole number")
    found.other_output += cap


_OTHER_CAP = Noted(DATA, _note_output_cap)

TOOL = Tools(
    {
        "custom": _TOOL.having("description eager_input_streaming", input_schema=DATA, input_examples=DATA),
        "bash_20241022 bash_20250124 memory_20250818": adds(BUILT_IN_TOOL_TOKENS, _BUILT_IN),
        "text_editor_20241022 text_editor_20250124 text_editor_20250429 text_editor_20250728": adds(
            BUILT_IN_TOOL_TOKENS, _BUILT_IN.having("max_characters")
        ),
        "computer_20241022 computer_20250124 computer_20251124": adds(
            BUILT_IN_TOOL_TOKENS, _BUILT_IN.having("display_height_px display_width_px display_number enable_zoom")
        ),
        "computer_toolset_20260801 browser_toolset_20260801": adds(
            3 * BUILT_IN_TOOL_TOKENS, _CACHED.having(configs=DATA)
        ),
        "wait_20261101": adds(BUILT_IN_TOOL_TOKENS, _CACHED.having("name max_wait_seconds")),
    },
    hosted={
        "web_search": _WEB.having(user_location=DATA),
        "web_fetch": _WEB.having("max_content_tokens use_cache", citations=DATA, url_sources=DATA),
        "code_execution tool_search_tool_bm25 tool_search_tool_regex": _TOOL,
        "advisor": _TOOL.having("max_uses", model=OTHER_MODEL, max_tokens=_OTHER_CAP, caching=CACHE_CONTROL),
        "mcp_toolset": _CACHED.having("mcp_server_name", configs=DATA, default_config=DATA, tools=DATA),
    },
    default="custom",
)
_TOOL_CHANGE = Types(
    {
        "tool_definition": _TYPED.having(definition=TOOL),
        "tool_reference": _TYPED.having(name=SHOWN_TOOL),
        "mcp_tool_reference mcp_toolset_reference": _TYPED.having("name server_name"),
    }
)

# Content blocks

BLOCK = Types({})
_CONTENT = PlainOr(BLOCK)
_SOURCE = Types(
    {
        "base64": _TYPED.having("media_type", data=IMAGE_DATA),
        "text": _TYPED.having("media_type data"),
        "content": _TYPED.having(content=_CONTENT),
        "url": _TYPED.having(url=IMAGE_URL),
        "file": _TYPED.having(file_id=STORED),
    }
)
_CALLER = _TYPED.having("tool_id")
_CALL = _CACHED.having("id name", input=DATA, caller=_CALLER)
_RESULT = _CACHED.having("tool_use_id is_error", content=_CONTENT, caller=_CALLER)
BLOCK.add(
    {
        "text": _CACHED.having("text", citations=DATA, parsed_output=DATA),
        "image": _CACHED.having(source=_SOURCE, transformations=Keys("oversized_image")),
        "document": _CACHED.having("context title", source=_SOURCE, citations=DATA),
        "search_result": _CACHED.having("source title", content=_CONTENT, citations=DATA),
        "thinking": _CACHED.having("thinking signature"),
        "redacted_thinking": _CACHED.having("data"),
        "tool_use": _CALL.having("toolset_name"),
        "tool_result": _RESULT.having("status toolset_name"),
        "tool_reference": _CACHED.having(tool_name=SHOWN_TOOL),
        "tool_addition tool_removal": _CACHED.having(tool=_TOOL_CHANGE),
        "browser_state": _CACHED.having(tabs=DATA, state_changes=DATA),
        "compaction": _CACHED.having("content encrypted_content signature", tool_changes=BLOCK),
        "fallback": _TYPED.having(to=Keys("model"), trigger=DATA, **{"from": Keys("model")}),
        "container_upload": _CACHED.having(file_id=STORED),
        # What the provider's tools did earlier. Nothing runs again unless the request also has the tool.
        "server_tool_use": _CALL,
        "mcp_tool_use": _CALL.having("server_name"),
        "mcp_tool_listing": _TYPED.having("mcp_server_name", tools=DATA),
        """mcp_tool_result web_search_tool_result web_fetch_tool_result advisor_tool_result tool_search_tool_result
        code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result""": _RESULT,
        """web_search_tool_result_error web_fetch_tool_result_error advisor_tool_result_error
        tool_search_tool_result_error code_execution_tool_result_error bash_code_execution_tool_result_error
        text_editor_code_execution_tool_result_error""": _TYPED.having("error_code error_message"),
        "web_search_result": _TYPED.having("encrypted_content title url page_age"),
        "web_fetch_result": _TYPED.having("url retrieved_at", content=BLOCK),
        "advisor_result advisor_redacted_result": _TYPED.having("text encrypted_content stop_reason"),
        "tool_search_tool_search_result": _TYPED.having(tool_references=BLOCK),
        "code_execution_result encrypted_code_execution_result bash_code_execution_result": _TYPED.having(
            "return_code stdout encrypted_stdout stderr", content=BLOCK
        ),
        "code_execution_output bash_code_execution_output": _TYPED.having(file_id=STORED),
        "text_editor_code_execution_view_result": _TYPED.having("content file_type num_lines start_line total_lines"),
        "text_editor_code_execution_create_result": _TYPED.having("is_file_update"),
        "text_editor_code_execution_str_replace_result": _TYPED.having("lines new_lines new_start old_lines old_start"),
    }
)

# The request

_THINKING = Types(
    {
        "enabled disabled adaptive between_tools": _TYPED.having(
            "budget_tokens display", block_binding=Keys("prefix_mismatch_behavior")
        )
    }
)
_FORMAT = adds(FORMAT_TOKENS, Types({"json_schema": _TYPED.having(schema=DATA)}))
_OUTPUT_CONFIG = Keys("effort", format=_FORMAT, task_budget=_TYPED.having("total remaining"))
_SPEED = OneOf("standard fast")
_CONTEXT_EDIT = Types(
    {
        "clear_tool_uses_20250919": _TYPED.having(
            "clear_tool_inputs exclude_tools", clear_at_least=_COUNT, keep=_COUNT, trigger=_COUNT
        ),
        "clear_thinking_20251015": _TYPED.having(keep=PlainOr(_COUNT)),
        "compact_20260112": chooses("compaction", _TYPED.having("instructions pause_after_compaction", trigger=_COUNT)),
    }
)
_FALLBACK = Keys(
    model=OTHER_MODEL, max_tokens=_OTHER_CAP, output_config=_OUTPUT_CONFIG, speed=_SPEED, thinking=_THINKING
)


def _note_default_fallbacks(fallbacks: Any, found: Findings) -> None:
    """Require the `fallbacks` feature if the provider is left to choose the model, which the policy may not allow."""
    if fallbacks and (type(fallbacks) is not list or type(fallbacks[0]) is not dict):
        found.need("fallbacks")
        found.other_models.append(found.model)


REQUEST = Keys(
    "max_tokens stream stop_sequences temperature top_k top_p service_tier server_timeout_minutes",
    model=MODEL,
    messages=Conversation(Keys("role clear_at", content=_CONTENT, output_config=_OUTPUT_CONFIG)),
    system=_CONTENT,
    tools=TOOL,
    tool_choice=Types({"auto any tool none": _TYPED.having("name disable_parallel_tool_use")}),
    thinking=_THINKING,
    output_config=_OUTPUT_CONFIG,
    output_format=_FORMAT,
    cache_control=CACHE_CONTROL,
    metadata=DATA,
    context_management=Keys(edits=_CONTEXT_EDIT),
    compaction=Types({"summarize": _TYPED.having("instructions")}),
    speed=_SPEED,
    inference_geo=OneOf("global us"),
    billing_policy=_TYPED.having(bill_to=OneOf("self", user_profile="billing_policy")),
    fallbacks=Noted(PlainOr(_FALLBACK), _note_default_fallbacks),
    fallback_credit_token=PlainOr(Keys("token mode")),
    thread=Types({"create": _TYPED, "continue": _TYPED.having(previous_message_id=PREVIOUS_ANSWER)}),
    diagnostics=Keys(previous_message_id=REFERENCE),
    resumption=Types({"enabled disabled": _TYPED.having(token=STORED)}),
    container=Feature("code_execution"),
    mcp_servers=Feature("mcp", _TYPED.having("name authorization_token", url=REMOTE, tool_configuration=DATA)),
)
