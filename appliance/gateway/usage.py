"""Reads token counts from a provider's answer, whole or streamed."""

import json
import math
import operator
import re
from dataclasses import dataclass
from typing import Any

from appliance.gateway.dialects import CHAT, MESSAGES, Dialect
from appliance.gateway.schema.rules import words

MAX_EVENT = 16 << 20
EVENT_END = re.compile(rb"\r?\n\r?\n")
FINISHED = re.compile(rb'"finish_reason": ?"')
LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed", "error")
WORTH_READING = re.compile(
    rb'"(?:usage"\s*:\s*\{|error"|message_stop|response\.(?:completed|incomplete|failed|output_item)|server_tool_use)|\[DONE\]'
)
BEFORE_ANY_OUTPUT = re.compile(
    rb'"error": ?[{"]|"type": ?"(?:message_start|ping|keepalive|error|response\.(?:created|queued|in_progress|failed))"'
)
PROVIDER_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
MAX_REPORT_DEPTH = 8
METERED_KEYS = words(
    """type id name model service_tier message response output output_index item content_block action
    error choices index"""
)


@dataclass(frozen=True)
class Usage:
    """Token counts. No token is counted twice. Reasoning is part of `output`, which is how it is billed."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, vars(self).values(), vars(other).values()))

    def at_least(self, other: "Usage") -> "Usage":
        return Usage(*map(max, vars(self).values(), vars(other).values()))


def _finite(text: str) -> float | None:
    """Parse a number, or return None for NaN and infinity, which the ledger's JSON cannot hold."""
    number = float(text)
    return number if math.isfinite(number) else None


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def _count(report: Any, key: str) -> int:
    count = report.get(key) if type(report) is dict else None
    return count if type(count) is int and 0 <= count < 1 << 40 else 0


def _detail(report: Any, part: str, key: str) -> int:
    return _count(report[part], key) if type(report) is dict and part in report else 0


def _merged(earlier: Any, later: Any, depth: int = 0) -> Any:
    """Merge two usage reports, keeping the higher of each count."""
    if depth > MAX_REPORT_DEPTH:
        return None
    if isinstance(later, dict):
        known = earlier if isinstance(earlier, dict) else {}
        return known | {key: _merged(known.get(key), value, depth + 1) for key, value in later.items()}
    if isinstance(later, list) and (later or earlier is None):
        return [_merged(None, item, depth + 1) for item in later]
    if type(earlier) in (int, float):
        return max(earlier, later) if type(later) in (int, float) else earlier
    return earlier if later is None or later == [] else later


def _anthropic_usage(report: Any) -> Usage:
    names = ("input", "output", "cache_read_input", "cache_creation_input")
    return Usage(*(_count(report, f"{name}_tokens") for name in names))


def _openai_usage(report: dict[str, Any]) -> Usage:
    """Convert an OpenAI usage report.

    OpenAI counts cached tokens within the input and reasoning within the output. Other servers may not.
    """
    sent, answer = ("prompt", "completion") if "prompt_tokens" in report else ("input", "output")
    read = max(
        _detail(report, f"{sent}_tokens_details", "cached_tokens"),
        _count(report, "prompt_cache_hit_tokens"),
        _count(report, "cache_read_input_tokens"),
        _count(report, "cached_tokens"),
    )
    written = max(
        _detail(report, f"{sent}_tokens_details", "cache_write_tokens"), _count(report, "cache_creation_input_tokens")
    )
    prompt = _count(report, f"{sent}_tokens")
    fresh = prompt - read - written if prompt >= read + written else prompt
    fresh = max(fresh, _count(report, "prompt_cache_miss_tokens") - written)
    output = max(_count(report, "completion_tokens"), _count(report, "output_tokens"))
    reasoning = max(_detail(report, f"{answer}_tokens_details", "reasoning_tokens"), _count(report, "reasoning_tokens"))
    if reasoning > output:
        output += reasoning
    return Usage(fresh, max(output, _count(report, "total_tokens") - fresh - read - written), read, written)


class Meter:
    """Reads the usage of one answer as it passes."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._unfinished = bytearray()
        self._has_output = False
        self._is_last_report = False
        self._follows_usage = False
        self._failed = False
        self.report: dict[str, Any] = {}
        """The provider's own `usage` object. Each count is the highest that it gave."""
        self.usage = Usage()
        """The usage reported so far."""
        self.model: str | None = None
        """The model that answered."""
        self.tier: str | None = None
        self.provider_calls: dict[str, str] = {}
        """What the provider's own tools did: the type of each call, by its id."""
        self.complete = False
        """Whether the stream said that it had ended."""
        self.stored: set[str] = set()
        """Ids by which the provider may keep this answer."""

    def events(self, chunk: bytes) -> list[bytes]:
        """Return the server-sent events that this chunk completes. Raises: ValueError, if one has no end."""
        searched = max(0, len(self._unfinished) - 3)
        self._unfinished += chunk
        events = []
        start = 0
        for end in EVENT_END.finditer(self._unfinished, searched):
            events.append(bytes(self._unfinished[start : end.end()]))
            start = end.end()
        del self._unfinished[:start]
        if len(self._unfinished) > MAX_EVENT:
            raise ValueError("an event is too large")
        return events

    def last_event(self) -> list[bytes]:
        """Return what is left at the end of the stream, if it is a whole event that lacks only its blank line."""
        event = bytes(self._unfinished).rstrip(b"\r\n")
        self._unfinished.clear()
        data = _data_of(event)
        return [event + b"\n\n"] if data == b"[DONE]" or _object(data) else []

    def read_event(self, event: bytes, skimmed: dict[str, Any] | None = None) -> bool:
        """Return whether the event carries usage and nothing else. `skimmed` saves parsing a large one here."""
        if not self._has_output:
            self._has_output = b"data:" in event and not BEFORE_ANY_OUTPUT.search(event)
        if self._dialect is CHAT and FINISHED.search(event):  # some servers never send [DONE]
            self.complete = True
        if skimmed is None and not WORTH_READING.search(event):
            self._follows_usage = False
            return False
        data = _data_of(event) if skimmed is None else b""
        message = _object(data) if skimmed is None else skimmed
        kind = message.get("type")
        has_usage = self._read(message)
        is_error = kind in ("error", "response.failed") or bool(message.get("error"))
        is_usage_alone = self._dialect is CHAT and has_usage and not message.get("choices")
        self._failed |= is_error
        self.complete |= data == b"[DONE]" or kind in LAST_EVENTS or is_error
        self._is_last_report |= has_usage and (self.complete or kind == "message_delta")
        self._is_last_report |= data == b"[DONE]" and self._follows_usage
        self._follows_usage = has_usage
        return is_usage_alone

    def read_body(self, body: bytes, skimmed: dict[str, Any] | None = None) -> None:
        self._has_output = True
        self._is_last_report = self._read(_object(body) if skimmed is None else skimmed)

    def _read(self, message: dict[str, Any]) -> bool:
        """Return whether the message has a report of usage."""
        inner = message.get("message") or message.get("response")
        answer = inner if isinstance(inner, dict) else message
        if isinstance(answer.get("model"), str):
            self.model = answer["model"]
        if isinstance(answer.get("service_tier"), str):
            self.tier = answer["service_tier"]
        items = answer["output"] if isinstance(answer.get("output"), list) else []
        if self._dialect is not CHAT:
            names = (item.get("id") for item in (answer, *items, message.get("item")) if isinstance(item, dict))
            self.stored.update(name for name in names if isinstance(name, str) and name.isprintable())
        for number, item in enumerate((*items, message.get("item"), message.get("content_block"))):
            if isinstance(item, dict) and (kind := _provider_call(item)):
                self.provider_calls[str(item.get("id", message.get("output_index", number)))] = kind
        report = answer.get("usage")
        match message.get("choices"):
            case [{"usage": dict(within_choice)}, *_] if not report:  # Moonshot puts it there
                report = within_choice
        if not (isinstance(report, dict) and report):
            return False
        self.report = _merged(self.report, report)
        self.usage = self._usage()
        return True

    @property
    def final(self) -> bool:
        """Return whether the report covers all that the provider bills."""
        if self._failed and not self._has_output:
            return True
        counts_output = not self.report.keys().isdisjoint(("output_tokens", "completion_tokens", "total_tokens"))
        return self._is_last_report and counts_output and self.usage.tokens > 0

    @property
    def steps(self) -> list[tuple[Any, Usage]]:
        """Return the model and usage of each iteration of this answer, if the provider lists them."""
        steps = self.report["iterations"] if isinstance(self.report.get("iterations"), list) else []
        return [(step.get("model"), _anthropic_usage(step)) for step in steps if isinstance(step, dict)]

    def _usage(self) -> Usage:
        if self._dialect is not MESSAGES:
            return _openai_usage(self.report)
        # Where there are steps, the totals beside them leave out those that compacted the context or gave advice.
        return _anthropic_usage(self.report).at_least(sum((usage for _, usage in self.steps), Usage()))

    @property
    def stated_usd(self) -> float | None:
        """Return the cost that a router states. With the operator's own key for a model, that is its fee alone."""
        amounts = [self.report.get("cost")]
        match self.report:
            case {"is_byok": True, "cost_details": {"upstream_inference_cost": upstream}}:
                amounts.append(upstream)
        return sum(usd for usd in amounts if isinstance(usd, int | float) and 0 < usd < 1e6) or None

    @property
    def billed_extras(self) -> dict[str, int]:
        """Return counts that change the price, by the price list's names for them."""
        report = self.report
        calls = list(self.provider_calls.values())
        searches = _detail(report, "server_tool_use", "web_search_requests")
        extras = {
            "cache_write_1h_tokens": _detail(report, "cache_creation", "ephemeral_1h_input_tokens"),
            "cache_write_12h_tokens": _detail(
                report.get("input_tokens_details"), "cache_write_tokens_details", "ttl_12h_tokens"
            ),
            "input_audio_tokens": _detail(report, "prompt_tokens_details", "audio_tokens"),
            "output_audio_tokens": _detail(report, "completion_tokens_details", "audio_tokens"),
            "web_searches": searches or calls.count("web_search_call"),
            "storage_searches": calls.count("file_search_call"),
        }
        return {name: count for name, count in extras.items() if count}


def _provider_call(item: dict[str, Any]) -> str | None:
    kind = item.get("type")
    action = item.get("action")
    if kind == "server_tool_use":
        return "web_search_call" if item.get("name") == "web_search" else "server_tool_use"
    if kind == "web_search_call" and isinstance(action, dict) and action.get("type") in ("open_page", "find_in_page"):
        return "open_page"  # only searches have a fee
    return kind if kind in PROVIDER_CALLS else None


def skim(data: bytes, is_event: bool) -> dict[str, Any]:
    """Return the small part of an answer or event that a meter reads. It is pure, so it can run in a worker."""

    def part(value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return value[:256]
        if depth > MAX_REPORT_DEPTH:
            return None
        if isinstance(value, list):
            return [part(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        kept = {key: part(item, depth + 1) for key, item in value.items() if key in METERED_KEYS}
        return kept | {"usage": _merged(None, value.get("usage"))}

    skimmed: dict[str, Any] = part(_object(_data_of(data) if is_event else data), 0)
    return skimmed


def _data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))


def _object(data: bytes) -> dict[str, Any]:
    try:
        message = _decode(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}
