"""Decides whether a request may go to a provider. Pure: bytes and a grant in, a verdict out."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from appliance.gateway.dialects import CHAT, Dialect
from appliance.policy.decide import Grant

MAX_BODY = 32 << 20
MAX_OBJECTS = 250_000
MAX_DEPTH = 100
MODEL_NAME = re.compile(r"[\w.:/@+\[\]-]{1,200}", re.ASCII)

CLIENT_TOOLS = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer|computer_use_preview"
    r"|(bash|text_editor|computer|memory)_\d{8}"
)
# Top-level keys that switch on work at the provider, and the name that a policy knows each by.
PROVIDER_FEATURES = {
    "mcp_servers": "mcp",
    "container": "code_execution",
    "web_search_options": "web_search",
    "search_parameters": "web_search",
    "plugins": "plugins",
    "data_sources": "data_sources",
    "conversation": "stored_state",
    "prompt": "stored_state",
    "background": "background",
}
URL_KEYS = ("url", "image_url", "file_url", "audio_url", "video_url", "server_url", "file_data")
STORED_KEYS = ("file_id", "file_ids", "vector_store_ids", "container_id")
# The client's own data, which a provider reads as text.
OPAQUE_KEYS = (
    "input_schema",
    "parameters",
    "schema",
    "json_schema",
    "input_examples",
    "metadata",
    "citations",
    "annotations",
)
OPAQUE_INPUT = ("tool_use", "server_tool_use", "mcp_tool_use")
# Items that tell what a provider's tool did earlier. Their addresses are not fetched again.
HISTORY = ("web_search_result", "web_fetch_result", "web_search_call")
# A conversation is mostly objects with these keys alone, which ask for nothing themselves.
PLAIN_KEYS = frozenset(
    {"role", "content", "type", "text", "name", "thinking", "signature", "cache_control", "is_error"}
    | {"tool_use_id", "tool_call_id", "call_id", "tool_calls", "arguments", "output"}
)

Need = tuple[Literal["model", "tool", "reference"], str]


class Refused(Exception):
    def __init__(self, status: int, reason: str, model: str | None = None) -> None:
        super().__init__(reason)
        self.status, self.model = status, model


@dataclass(frozen=True)
class Request:
    dialect: Dialect
    body: dict[str, Any]
    model: str
    needs: frozenset[Need]

    @property
    def streamed(self) -> bool:
        return self.body.get("stream") is True

    @property
    def output_cap(self) -> int | None:
        """The most that one answer can be."""
        return max((self.body[key] for key in self.dialect.output_caps if self.body.get(key)), default=None)

    @property
    def answers(self) -> int:
        return int(self.body.get("n") or 1)

    def objection(self, grant: Grant) -> str | None:
        for kind, name in sorted(self.needs):
            if (
                kind != "reference"
                and not (verdict := (grant.model if kind == "model" else grant.provider_tool)(name)).allowed
            ):
                return str(verdict)
        return None


def parse(dialect: Dialect, raw: bytes) -> Request:
    """Accepts only JSON that every parser reads in one way. Raises: Refused."""
    if len(raw) > MAX_OBJECTS and (
        raw.count(b"{") + raw.count(b"[") > MAX_OBJECTS or raw.count(b",") > 8 * MAX_OBJECTS
    ):
        raise Refused(413, f"the request holds more than {MAX_OBJECTS} objects")
    try:
        body = _decode(raw.decode())
    except (ValueError, RecursionError) as error:
        raise Refused(400, f"the request is not plain UTF-8 JSON: {str(error)[:200]}") from None
    model = body.get("model") if isinstance(body, dict) else None
    if not isinstance(model, str) or not MODEL_NAME.fullmatch(model):
        raise Refused(400, "the request must be a JSON object whose `model` is a model's name")
    for key in (*dialect.output_caps, "n"):
        if body.get(key) is not None and not (type(body[key]) is int and 0 < body[key] < 1 << 31):
            raise Refused(400, f"`{key}` must be a positive whole number", model)
    if not isinstance(body.get("stream"), bool | None) or any(key != key.casefold() for key in body):
        raise Refused(400, "`stream` must be true or false, and top-level keys must be lower case", model)
    try:
        return Request(dialect, body, model, frozenset(_needs(body, model)))
    except ValueError as error:
        raise Refused(400, str(error), model) from None


def amend(request: Request, raw: bytes, cap: int | None) -> tuple[bytes, bool]:
    """The only two changes that we ever make: ask a stream for its usage, and cap an answer to fit a budget."""
    changes: dict[str, Any] = {request.dialect.output_caps[0]: cap} if cap else {}
    options = request.body.get("stream_options")
    options = options if isinstance(options, dict) else {}
    if request.dialect is CHAT and request.streamed and options.get("include_usage") is not True:
        changes["stream_options"] = options | {"include_usage": True}
    if not changes:
        return raw, False
    if changes.keys() & request.body.keys():
        raw = _compact(request.body | changes)
    else:  # far quicker, for a long conversation
        raw = b"%s,%s" % (memoryview(raw)[: raw.rindex(b"}")], _compact(changes)[1:])
    return raw, "stream_options" in changes


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError("a key is repeated")
    return unique


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_no_constant).decode


def _needs(body: dict[str, Any], model: str) -> Iterator[Need]:
    """Everything that the request asks for beyond text, wherever in the body it sits."""
    yield from (("tool", name) for key, name in PROVIDER_FEATURES.items() if body.get(key) not in (None, False, []))
    if re.search(r"-search\b|:online$", model):
        yield "tool", "web_search"
    if previous := body.get("previous_response_id"):
        yield "reference", _name(previous)
    waiting: list[tuple[Any, str, int]] = [(body, "", 0)]
    while waiting:
        node, parent, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise ValueError(f"the request nests deeper than {MAX_DEPTH} levels")
        if type(node) is list:
            waiting += [(item, parent, depth + 1) for item in node if type(item) in (dict, list)]
            continue
        if parent != "tools" and PLAIN_KEYS.issuperset(node):
            for key, value in node.items():
                if type(value) in (dict, list) and value:
                    waiting.append((value, key, depth + 1))
            continue
        # Some servers match keys without regard to case.
        fields = {key.casefold(): value for key, value in node.items()}
        if len(fields) < len(node):
            raise ValueError("a key is repeated in another case")
        kind = fields.get("type")
        if parent in ("input", "messages") and (reference := _reference(fields)):
            yield "reference", reference
        if parent == "tools" and not _runs_on_client(fields):
            yield "tool", _name(kind)
        for key, value in fields.items():
            if not value or key in OPAQUE_KEYS or (key == "input" and kind in OPAQUE_INPUT and parent == "content"):
                continue
            if kind in HISTORY and key in ("url", "action"):
                continue
            if key in ("model", "models", "fallbacks"):
                names = value if type(value) is list else [value]
                yield from (("model", _name(name)) for name in names if type(name) is not dict)
            elif key in STORED_KEYS:
                yield "tool", "stored_state"
            elif key in URL_KEYS and type(value) is str and _is_remote(key, value):
                yield "tool", "remote_url"
            if type(value) in (dict, list):
                waiting.append((value, key, depth + 1))


def _reference(item: dict[str, Any]) -> str | None:
    """The id of an earlier answer, if this item points to one instead of carrying it."""
    if isinstance(audio := item.get("audio"), dict):
        return _name(audio.get("id"))
    if "id" not in item or item.get("encrypted_content"):
        return None
    is_pointer = item.get("type") in ("item_reference", "reasoning") or not item.keys() - {"id", "type"}
    return _name(item["id"]) if is_pointer else None


def _runs_on_client(tool: dict[str, Any]) -> bool:
    kind = tool.get("type") or "custom"
    if kind == "tool_search":
        return tool.get("execution") == "client"
    if kind == "shell":
        return tool.get("environment") in (None, {"type": "local"})
    return isinstance(kind, str) and bool(CLIENT_TOOLS.fullmatch(kind))


def _is_remote(key: str, value: str) -> bool:
    return not value.startswith("data:") and (key != "file_data" or ":" in value[:100])  # else it is base64


def _name(value: object) -> str:
    if not isinstance(value, str) or not MODEL_NAME.fullmatch(value):
        raise ValueError("a model, tool or stored item has no usable name")
    return value
