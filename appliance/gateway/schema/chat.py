"""OpenAI's Chat Completions API, with the settings that other servers commonly add to it."""

from typing import Any

from appliance.gateway.schema.rules import (
    CACHE_CONTROL,
    DATA,
    FILE_DATA,
    IMAGE_URL,
    MODEL,
    OTHER_MODEL,
    PLAIN,
    REFERENCE,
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
    chooses,
)

CACHE_OPTIONS = Keys("mode prewarm", ttl=OneOf("30m 12h"), comparison_response_id=REFERENCE)
SHARED = Keys(
    """stream store temperature top_p top_logprobs parallel_tool_calls user safety_identifier
    prompt_cache_key prompt_cache_retention""",
    model=MODEL,
    metadata=DATA,
    prompt_cache_options=CACHE_OPTIONS,
    service_tier=OneOf("auto default flex scale priority fast ultrafast"),
    moderation=Keys(model=MODEL, policy=Keys(input=Keys("mode"), output=Keys("mode"))),
    # Other servers' settings
    models=OTHER_MODEL,
    plugins=Feature("plugins"),
).having("top_k min_p top_a repetition_penalty frequency_penalty presence_penalty seed")
"""The keys that the Responses API has too."""

_TYPED = Keys("type")
_CACHED = _TYPED.having(prompt_cache_breakpoint=CACHE_OPTIONS, cache_control=CACHE_CONTROL)


def _address_or(shape: Keys) -> Rule:
    """Return a rule that also accepts a bare address, as some servers do."""

    def note(value: Any, found: Findings) -> None:
        for each in value if type(value) is list else [value]:
            if type(each) is not dict:
                IMAGE_URL.check(each, "url", found, 0)

    return Noted(PlainOr(shape), note)


_LINK = _address_or(Keys("detail format", url=IMAGE_URL))
_PART = Types(
    {
        "text": _CACHED.having("text"),
        "refusal": _TYPED.having("refusal"),
        "image_url": _CACHED.having(image_url=_LINK),
        "audio_url": chooses("audio", _CACHED.having(audio_url=_LINK)),
        "video_url": _CACHED.having(video_url=_LINK),
        "input_audio": chooses("audio", _CACHED.having(input_audio=Keys("format", data=FILE_DATA))),
        "file": _CACHED.having(file=Keys("filename", file_data=FILE_DATA, file_id=STORED)),
    }
)
_CALL = Keys("name input", arguments=DATA, parsed_arguments=DATA)
_MESSAGE = Keys(
    "role name refusal tool_call_id reasoning reasoning_content reasoning_text prefix partial",
    content=PlainOr(_PART),
    cache_control=CACHE_CONTROL,
    audio=Keys("data expires_at transcript", id=REFERENCE),
    function_call=_CALL,
    tool_calls=Types(
        {"function custom": _TYPED.having("id index", function=_CALL, custom=_CALL, extra_content=DATA)}, "function"
    ),
    # Parts of an answer, which clients send back as they got them
    annotations=DATA,
    parsed=DATA,
    reasoning_details=DATA,
    thinking_blocks=DATA,
    extra_content=DATA,
    provider_specific_fields=DATA,
)

_FUNCTION = Keys("name description strict", parameters=DATA)
_GRAMMAR = Types({"text": _TYPED, "grammar": _TYPED.having(grammar=Keys("definition syntax"))})
TOOL = Tools(
    {
        "function": _TYPED.having(function=_FUNCTION, cache_control=CACHE_CONTROL),
        "custom": _TYPED.having(custom=Keys("name description", format=_GRAMMAR)),
    },
    hosted={},
    default="function",
)
_TOOL_CHOICE = Types({**TOOL.rules, "allowed_tools": _TYPED.having(allowed_tools=Keys("mode", tools=TOOL))})
_FORMAT = Types(
    {
        "text json_object": _TYPED.having(schema=DATA),
        "json_schema": _TYPED.having(json_schema=Keys("name description strict", schema=DATA)),
    }
)


def _note_prediction(prediction: Any, found: Findings) -> None:
    """Count predicted text as output: what the model rejects is billed on top of the cap."""
    found.other_output += len(ascii(prediction))


def _note_modalities(modalities: Any, found: Findings) -> None:
    for each in modalities if type(modalities) is list else [modalities]:
        OneOf("text audio", image="image_generation").check(each, "modalities", found, 0)


REQUEST = SHARED.having(
    "max_completion_tokens max_tokens n stop logprobs reasoning_effort verbosity",
    messages=Conversation(_MESSAGE),
    tools=TOOL,
    tool_choice=PlainOr(_TOOL_CHOICE),
    functions=_FUNCTION,
    function_call=PlainOr(Keys("name")),
    response_format=_FORMAT,
    stream_options=Keys("include_usage include_obfuscation continuous_usage_stats"),
    logit_bias=DATA,
    modalities=Noted(PLAIN, _note_modalities),
    audio=chooses("audio", Keys("format", voice=PlainOr(Keys(id=STORED)))),
    prediction=Noted(_TYPED.having(content=PlainOr(_PART)), _note_prediction),
    web_search_options=Feature("web_search"),
    # Other servers' settings
    reasoning=Keys("effort enabled exclude max_tokens summary"),
    thinking=_TYPED.having("budget_tokens clear_thinking keep"),
    chat_template_kwargs=Keys("enable_thinking preserve_thinking clear_thinking thinking reasoning_effort"),
    usage=Keys("include"),
    cache_control=CACHE_CONTROL,
    search_parameters=Feature("web_search"),
    enable_search=Feature("web_search"),
    data_sources=Feature("data_sources"),
).having("enable_thinking thinking_budget include_reasoning reasoning_format reasoning_split tool_stream")
