"""Reads token counts from a provider's answer, whole or streamed."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from appliance.gateway.dialects import CHAT, MESSAGES, Dialect

BYTES_PER_TOKEN = 4
MAX_EVENT = 16 << 20
EVENT_END = re.compile(rb"\r?\n\r?\n")
FINISHED = re.compile(rb'"finish_reason": ?"')
NULL_USAGE = re.compile(rb'"usage": ?null')
TEXT = re.compile(rb'"(?:text|content|thinking|partial_json|arguments|delta)": ?"([^"\\]*(?:\\.[^"\\]*)*)"')
LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed", "error")
WORTH_READING = re.compile(rb'"usage"|"error"|message_stop|\[DONE\]|"response\.(?:completed|incomplete|failed)"')


@dataclass(frozen=True)
class Usage:
    """No token is in two buckets. Reasoning is part of `output`, which is how it is billed."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


def _finite(text: str) -> float | None:
    """The report is kept in the ledger, which holds only true JSON."""
    return number if math.isfinite(number := float(text)) else None


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode


def _count(report: Any, *path: str) -> int:
    for key in path:
        report = report.get(key) if isinstance(report, dict) else None
    return report if type(report) is int and 0 <= report < 1 << 40 else 0


class Meter:
    """Follows one answer."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._unfinished = bytearray()
        self._text_bytes = 0
        self.report: dict[str, Any] = {}
        """The provider's own `usage` object. Later totals replace earlier ones."""
        self.final = False
        """Whether the report covers the whole answer."""
        self.complete = False
        """Whether the stream said that it had ended."""
        self.stored: list[str] = []
        """Ids by which the provider may keep this answer."""

    def events(self, chunk: bytes) -> list[bytes]:
        """The server-sent events that this chunk completes. Raises: ValueError, if one has no end."""
        searched = max(0, len(self._unfinished) - 3)
        self._unfinished += chunk
        events, start = [], 0
        for end in EVENT_END.finditer(self._unfinished, searched):
            events.append(bytes(self._unfinished[start : end.end()]))
            start = end.end()
        del self._unfinished[:start]
        if len(self._unfinished) > MAX_EVENT:
            raise ValueError("an event is too large")
        return events

    def read_event(self, event: bytes) -> bool:
        """Returns whether the event carries usage and nothing else."""
        self._text_bytes += sum(map(len, TEXT.findall(event)))
        self.complete |= bool(FINISHED.search(event))  # some servers never send [DONE]
        if not WORTH_READING.search(NULL_USAGE.sub(b"", event)):
            return False
        data = b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
        message = self._read(data)
        kind = message.get("type")
        self.complete |= data == b"[DONE]" or kind in LAST_EVENTS or bool(message.get("error"))
        self.final |= self._carried_usage and (self.complete or kind == "message_delta")
        return self._dialect is CHAT and self._carried_usage and not message.get("choices")

    def read_body(self, body: bytes) -> None:
        self._text_bytes = sum(map(len, TEXT.findall(body)))
        self._read(body)
        self.final = self._carried_usage

    def _read(self, data: bytes) -> dict[str, Any]:
        self._carried_usage = False
        try:
            message = _decode(data.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            return {}
        if not isinstance(message, dict):
            return {}
        inner = message.get("message") or message.get("response")
        answer = inner if isinstance(inner, dict) else message
        if isinstance(report := answer.get("usage"), dict) and report:
            self.report |= {key: value for key, value in report.items() if value is not None}
            self._carried_usage = True
        if isinstance(items := answer.get("output"), list):
            names = (item.get("id") for item in (answer, *items) if isinstance(item, dict))
            self.stored = [name for name in names if isinstance(name, str) and name.isprintable()]
        return message

    def usage(self, request_bytes: int) -> Usage:
        """As reported. What was not, when `final` is false, is estimated from the bytes that passed."""
        report = self.report
        if self._dialect is MESSAGES:
            # Where there are iterations, the totals beside them leave out those that compacted the context.
            steps = report["iterations"] if isinstance(report.get("iterations"), list) else []
            fresh, output, read, written = (
                max(_count(report, f"{name}_tokens"), sum(_count(step, f"{name}_tokens") for step in steps))
                for name in ("input", "output", "cache_read_input", "cache_creation_input")
            )
        else:  # OpenAI counts cached tokens within the input
            prompt, answer = ("prompt", "completion") if self._dialect is CHAT else ("input", "output")
            read = _count(report, f"{prompt}_tokens_details", "cached_tokens")
            written = _count(report, f"{prompt}_tokens_details", "cache_write_tokens")
            fresh = max(0, _count(report, f"{prompt}_tokens") - read - written)
            output = _count(report, f"{answer}_tokens")
        if not self.final:
            fresh = fresh if report else -(-request_bytes // BYTES_PER_TOKEN)
            output = max(output, -(-self._text_bytes // BYTES_PER_TOKEN))
        return Usage(fresh, output, read, written)

    @property
    def billed_extras(self) -> dict[str, int]:
        """Counts that change the price, by the price list's names for them."""
        extras = {
            "cache_write_1h_tokens": _count(self.report, "cache_creation", "ephemeral_1h_input_tokens"),
            "web_searches": _count(self.report, "server_tool_use", "web_search_requests"),
        }
        return {name: count for name, count in extras.items() if count}
