"""OpenAI's Responses API, with what Codex adds to it."""

from typing import Any

from appliance.gateway.schema.chat import CACHE_OPTIONS, SHARED
from appliance.gateway.schema.rules import (
    BUILT_IN_TOOL_TOKENS,
    DATA,
    FILE_DATA,
    FILE_URL,
    IMAGE_DATA,
    IMAGE_URL,
    MODEL,
    PREVIOUS_ANSWER,
    REMOTE,
    SHOWN_TOOL,
    STORED,
    Conversation,
    Feature,
    Findings,
    Keys,
    Noted,
    OneOf,
    PlainOr,
    Rule,
    Tools,
    Types,
    adds,
    chooses,
    name_of,
    words,
)

_TYPED = Keys("type")

# Tools


def _hosted_unless_on_client(shape: Keys) -> Rule:
    def note(tool: dict[str, Any], found: Findings) -> None:
        if tool.get("execution") != "client":
            found.need(tool["type"])

    return Noted(shape, note)


_TOOL = _TYPED.having("allowed_callers")
_NAMED = _TOOL.having("name description async defer_loading")
_CONTAINER = _TYPED.having("memory_limit", file_ids=STORED, container_id=STORED, network_policy=DATA, skills=DATA)
_ENVIRONMENT = Types(
    {
        "local": _TYPED.having(skills=Keys("name description path")),
        "container_auto container_reference": Feature("shell", _CONTAINER),
    }
)
TOOL = Tools(
    {
        "function": _NAMED.having("strict", parameters=DATA, output_schema=DATA),
        "custom": _NAMED.having(format=Types({"text grammar": _TYPED.having("definition syntax")})),
        "apply_patch local_shell computer": adds(BUILT_IN_TOOL_TOKENS, _TOOL),
        "computer_use_preview": adds(BUILT_IN_TOOL_TOKENS, _TYPED.having("display_height display_width environment")),
        "shell": adds(BUILT_IN_TOOL_TOKENS, _TOOL.having(environment=_ENVIRONMENT)),
        "tool_search video_read": _hosted_unless_on_client(_TYPED.having("execution description", parameters=DATA)),
    },
    hosted={
        "web_search web_search_preview": _TYPED.having(
            "external_web_access indexed_web_access search_content_types search_context_size",
            filters=DATA,
            image_settings=DATA,
            user_location=DATA,
        ),
        "file_search": _TYPED.having("max_num_results", vector_store_ids=STORED, filters=DATA, ranking_options=DATA),
        "code_interpreter": _TOOL.having(container=PlainOr(_CONTAINER)),
        "mcp": _TOOL.having(
            "server_label server_description authorization connector_id tunnel_id defer_loading",
            server_url=REMOTE,
            allowed_tools=DATA,
            headers=DATA,
            require_approval=DATA,
        ),
        "image_generation": _TYPED.having(
            """action background complexity frame_count frame_duration_ms input_fidelity moderation
            output_compression output_format partial_images quality size""",
            model=MODEL,
            input_image_mask=Keys(file_id=STORED, image_url=IMAGE_URL),
            svg=Keys(model=MODEL, reasoning=Keys("effort")),
        ),
        "clock programmatic_tool_calling": _TYPED,
    },
)
TOOL.add({"namespace": _NAMED.having(tools=TOOL)})

_POINTER = _TYPED.having("server_label", name=SHOWN_TOOL, namespace=SHOWN_TOOL)
_TOOL_POINTER = Tools(
    {
        """function custom namespace apply_patch local_shell shell tool_search video_read
        computer computer_use computer_use_preview""": _POINTER
    },
    hosted=dict.fromkeys(TOOL.hosted, _POINTER),
)
"""Names a tool that is defined elsewhere in the request."""
_TOOL_CHOICE = Tools(
    _TOOL_POINTER.rules | {"allowed_tools": _TYPED.having("mode", tools=_TOOL_POINTER)}, _TOOL_POINTER.hosted
)
_TOOL_ENTRY = Keys(definition=TOOL, reference=_TOOL_POINTER)

# Content

_CACHED = _TYPED.having(prompt_cache_breakpoint=CACHE_OPTIONS)
_PART = Types(
    {
        "input_text summary_text reasoning_text text": _CACHED.having("text"),
        "output_text": _TYPED.having("text", annotations=DATA, logprobs=DATA, parsed=DATA),
        "refusal": _TYPED.having("refusal"),
        "encrypted_content": _TYPED.having("encrypted_content"),
        "input_image computer_screenshot": _CACHED.having("detail", image_url=IMAGE_URL, file_id=STORED),
        "input_file": _CACHED.having("detail filename", file_data=FILE_DATA, file_url=FILE_URL, file_id=STORED),
        "input_audio": chooses(
            "audio", _CACHED.having(audio_url=FILE_URL, file_id=STORED, format=_TYPED.having("sample_rate"))
        ),
        "input_video_reference": _CACHED.having("execution video_id", file_id=STORED),
    }
)
_CONTENT = PlainOr(_PART)
_VIDEO = Keys(
    audio=Keys("start_seconds", audio_url=FILE_URL),
    frames=Keys("timestamp_seconds", image_url=IMAGE_URL),
    prompt_cache_breakpoint=CACHE_OPTIONS,
)
_REASONING = Keys(
    "effort summary generate_summary context",
    mode=OneOf("standard", pro="pro_reasoning"),
    experimental=Keys(persistent=Feature("persistent_reasoning")),
)
_FORMAT = Types({"text json_object json_schema": _TYPED.having("name description strict", schema=DATA)})
_TEXT = Keys("verbosity", format=_FORMAT)

# Items

_ITEM = Keys("type id status", agent=Keys("agent_name"), internal_chat_message_metadata_passthrough=DATA)
_CALL = _ITEM.having("call_id name namespace async created_by", caller=_TYPED.having("caller_id"))
_LABELS = frozenset(_ITEM.rules) | {"role"}


class Items(Types):
    """Input items. One with an id and no content refers to the item that the provider has stored under that id."""

    def rule_for(self, kind: str, node: dict[str, Any], found: Findings) -> Rule:
        if node.get("id") is not None and kind != "compaction_trigger":
            if kind == "reasoning":
                has_content = bool(node.get("encrypted_content"))
            else:
                has_content = any(value is not None for key, value in node.items() if key not in _LABELS)
            if kind == "item_reference" or not has_content:
                found.needs.add(("reference", name_of(node["id"])))
                found.choices.add("stored_items")
        return super().rule_for(kind, node, found)


ITEM = Items(
    {
        "message": _ITEM.having("role phase", content=_CONTENT),
        "agent_message": _ITEM.having("author recipient", content=_CONTENT),
        "reasoning": _ITEM.having("encrypted_content", summary=_CONTENT, content=_CONTENT),
        "item_reference": _ITEM,
        "compaction": _ITEM.having("encrypted_content created_by"),
        "compaction_trigger": _ITEM,
        "additional_tools": _ITEM.having("role", tools=TOOL),
        "configuration_update": _ITEM.having(
            reasoning=_REASONING,
            text=_TEXT,
            tools=Keys(add=_TOOL_ENTRY, replace=_TOOL_ENTRY, remove=_TYPED.having("name namespace server_label")),
        ),
        # The client's tools
        "function_call": _CALL.having("arguments", parsed_arguments=DATA),
        "custom_tool_call": _CALL.having("input"),
        "function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output": _CALL.having(
            output=_CONTENT
        ),
        "computer_call": _CALL.having(action=DATA, actions=DATA, pending_safety_checks=DATA),
        "computer_call_output": _CALL.having(output=_PART, acknowledged_safety_checks=DATA),
        "local_shell_call shell_call": _CALL.having(action=DATA, environment=_ENVIRONMENT),
        "shell_call_output": _CALL.having("max_output_length", output=Keys("stdout stderr", outcome=DATA)),
        "apply_patch_call": _CALL.having(operation=_TYPED.having("diff path")),
        "tool_search_call": _CALL.having("execution", arguments=DATA),
        "tool_search_output": _CALL.having("execution", tools=TOOL),
        "video_metadata_call video_read_call": _CALL.having(
            "execution video_id start_seconds end_seconds modalities compression", file_id=STORED, frames=DATA
        ),
        "video_metadata_call_output": _CALL.having(
            "execution", output=PlainOr(Keys("duration_seconds has_audio height width source_fps"))
        ),
        "video_read_call_output": _CALL.having("execution", output=PlainOr(_VIDEO)),
        # What the provider's tools did earlier. Nothing runs again unless the request also has the tool.
        "web_search_call": _ITEM.having(
            action=DATA,
            results=_TYPED.having(
                """snippet title url caption source_website_url
                image_height image_width thumbnail_height thumbnail_width""",
                image_url=REMOTE,
                thumbnail_url=REMOTE,
            ),
        ),
        "file_search_call": _ITEM.having("queries", results=DATA),
        "code_interpreter_call": _ITEM.having(
            "code", container_id=STORED, outputs=_TYPED.having("logs", url=IMAGE_URL)
        ),
        "image_generation_call": _ITEM.having(
            "action background output_format quality revised_prompt size", result=IMAGE_DATA, error=DATA, svg_usage=DATA
        ),
        "mcp_list_tools": _ITEM.having("server_label error", tools=DATA),
        "mcp_call mcp_approval_request": _ITEM.having(
            "name arguments server_label approval_request_id output", error=DATA
        ),
        "mcp_approval_response": Feature("mcp", _ITEM.having("approval_request_id approve reason")),
        "multi_agent_call multi_agent_call_output": _CALL.having("action arguments", output=_CONTENT),
        "program program_output": _CALL.having("code fingerprint result"),
        "clock_call clock_call_output": _CALL.having("output"),
        "reasoning_deadline current_time_reminder": _ITEM.having("deadline reason current_time"),
    },
    default="message",
)

# The request


def _check_variables(variables: Any, found: Findings) -> None:
    """Check each variable's value as content. The names are the client's own."""
    for value in variables.values() if type(variables) is dict else [variables]:
        _CONTENT.check(value, "variables", found, 3)


def _note_multi_agent(settings: Any, found: Findings) -> None:
    if not (type(settings) is dict and settings.get("enabled") is False):
        found.need("multi_agent")


REQUEST = SHARED.having(
    "instructions max_output_tokens max_tool_calls include truncation personality",
    input=Conversation(ITEM),
    tools=TOOL,
    tool_choice=PlainOr(_TOOL_CHOICE),
    reasoning=_REASONING,
    text=_TEXT,
    image=Keys("context_compression"),
    stream_options=Keys("include_obfuscation reasoning_summary_delivery"),
    context_management=Types({"compaction": chooses("compaction", _TYPED.having("compact_threshold"))}),
    client_metadata=DATA,
    access_programs=Keys(cyber=OneOf("standard", daybreak_blue="access_programs", daybreak_red="access_programs")),
    previous_response_id=PREVIOUS_ANSWER,
    conversation=STORED,
    prompt=Feature("stored_state", Keys("id version", variables=Noted(DATA, _check_variables))),
    background=Feature("background"),
    background_options=Feature("background"),
    multi_agent=Noted(Keys("enabled max_concurrent_subagents"), _note_multi_agent),
    storage_routing=Feature("storage_routing"),
)


def _note_search(request: dict[str, Any], found: Findings) -> None:
    found.need("web_search")


SEARCH = Noted(
    Keys(
        "id max_output_tokens",
        model=MODEL,
        input=Conversation(ITEM),
        reasoning=_REASONING,
        commands=Keys(
            "response_length",
            **dict.fromkeys(
                words("search_query image_query open click find screenshot finance weather sports time"), DATA
            ),
        ),
        settings=Keys(
            "search_context_size allowed_callers external_web_access",
            user_location=DATA,
            filters=DATA,
            image_settings=DATA,
        ),
    ),
    _note_search,
)
"""Codex's own way to search the web."""
