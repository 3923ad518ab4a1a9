"""Decides whether a request may go to a provider.

`inspect` and `amend` are pure, and take and give only plain data, so they can run in a worker.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from appliance.gateway import prompts
from appliance.gateway.dialects import CHAT, MESSAGES, SEARCH, Dialect
from appliance.gateway.prompts import Prefix
from appliance.gateway.schema.rules import NAME, Findings, Malformed, Need
from appliance.policy.decide import Grant

MAX_BODY = 32 << 20
MAX_OBJECTS = 250_000
MAX_NAMES = 100
"""The most models and features that one request may name."""
MAX_REFERENCES = 10_000
LEAST_THINKING = 1024
"""Anthropic takes no smaller `thinking.budget_tokens`, and it must be less than `max_tokens`."""
USUAL_SEARCHES = 10
"""The searches to reserve for a request that may search and does not say how often."""

SEARCHING_MODEL = re.compile(
    r"(?<![a-z])(search|deep-?research|online|sonar|perplexity|compound)(?![a-z])|@preset/|^openrouter/", re.IGNORECASE
)
"""Models that search by themselves, and names that leave the choice of model or tools to a router."""


class Refused(Exception):
    def __init__(self, status: int, reason: str, model: str | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.model = model


@dataclass(frozen=True)
class Request:
    """All that the gateway needs to know of a body."""

    dialect: Dialect
    model: str
    needs: frozenset[Need]
    choices: frozenset[str]
    """What bears on the price, such as `speed=fast`."""
    prompt: int
    """The most tokens that the body comes to."""
    prefixes: tuple[Prefix, ...]
    output_cap: int | None
    thinking: int
    """The tokens of `output_cap` that it sets aside for thinking."""
    answers: int
    other_models: tuple[str, ...]
    other_output: int
    searches: int
    """How many web searches to hold money for."""
    must_ask_for_usage: bool
    can_append: bool
    """Whether the body has none of the keys that `amend` may set."""

    @property
    def references(self) -> list[str]:
        return [name for kind, name in self.needs if kind == "reference"]


def inspect(dialect: Dialect, raw: bytes, with_prefixes: bool = False) -> Request:
    """Parse a body strictly, and return all that it asks for. Raises: Refused."""
    body = _parse(raw)
    model = body.get("model")
    if not isinstance(model, str) or not NAME.fullmatch(model):
        raise Refused(400, "the request must be a JSON object whose `model` is a model's name")
    found = Findings(model)
    try:
        dialect.shape.check(body, "", found, 0)
        caps = [_number(body, key, least=0 if dialect == MESSAGES else 1) for key in dialect.output_caps]
        answers = _number(body, "n", least=1) or 1
        thinking = _number(body.get("thinking"), "budget_tokens", least=0) if dialect == MESSAGES else None
        if not isinstance(body.get("stream"), bool | None):
            raise Malformed("`stream` must be true or false")
    except Malformed as error:
        raise Refused(400, str(error), model) from None
    references = sum(kind == "reference" for kind, _ in found.needs)
    if references > MAX_REFERENCES or len(found.needs) - references + len(found.other_models) > MAX_NAMES:
        raise Refused(413, f"the request names over {MAX_NAMES} models and features, or too many stored items", model)

    if any(SEARCHING_MODEL.search(name) for name in (model, *found.other_models)):
        found.need("web_search")
    prompts.count_shown_tools(found)
    options = body.get("stream_options")
    asks_for_usage = isinstance(options, dict) and options.get("include_usage") is True
    must_ask_for_usage = dialect == CHAT and body.get("stream") is True and not asks_for_usage
    amended = (*dialect.output_caps, "stream_options") if must_ask_for_usage else dialect.output_caps
    return Request(
        dialect=dialect,
        model=model,
        needs=frozenset(found.needs),
        choices=frozenset(found.choices),
        prompt=prompts.bound(len(raw), found),
        prefixes=prompts.prefixes(body, dialect.conversation, found) if with_prefixes else (),
        output_cap=max((cap for cap in caps if cap is not None), default=None),
        thinking=thinking or 0,
        answers=answers,
        other_models=tuple(found.other_models),
        other_output=found.other_output,
        searches=_searches(dialect, body, found),
        must_ask_for_usage=must_ask_for_usage,
        can_append=body.keys().isdisjoint(amended),
    )


def why_refused(needs: Iterable[Need], grant: Grant) -> str | None:
    """Return why the grant does not cover these needs, with the policy line that would."""
    for kind, decide in (("model", grant.model), ("tool", grant.provider_tool)):
        if missing := sorted(name for each, name in needs if each == kind and not decide(name).allowed):
            text = str(decide(missing[0]))
            start, _, end = text.rpartition(json.dumps(missing[0]))
            return start + ", ".join(map(json.dumps, missing)) + end
    return None


def amend(request: Request, raw: bytes, cap: int | None) -> bytes:
    """Return the body, changed only to ask a stream for its usage and to lower the output cap. Raises: Refused."""
    if cap is None and not request.must_ask_for_usage:
        return raw
    body = {} if request.can_append else _parse(raw)
    if request.must_ask_for_usage:
        options = body.get("stream_options")
        body["stream_options"] = (options if isinstance(options, dict) else {}) | {"include_usage": True}
    if cap is not None:
        keys = request.dialect.output_caps
        for key in [key for key in keys if body.get(key)] or keys[:1]:
            body[key] = min(cap, body.get(key) or cap)
        if request.thinking >= cap:
            body["thinking"]["budget_tokens"] = max(LEAST_THINKING, cap * 3 // 4)
    try:
        written = json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
    except ValueError:
        raise Refused(400, "the request holds a number that is too large", request.model) from None
    if request.can_append:  # far quicker, for a long conversation
        return b"%s,%s" % (memoryview(raw)[: raw.rindex(b"}")], written[1:])
    return written


def _parse(raw: bytes) -> dict[str, Any]:
    if len(raw) > MAX_OBJECTS and (
        raw.count(b"{") + raw.count(b"[") > MAX_OBJECTS or raw.count(b",") > 8 * MAX_OBJECTS
    ):
        raise Refused(413, f"the request holds more than {MAX_OBJECTS} objects")
    try:
        body = _decode(raw.decode())
    except (ValueError, RecursionError) as error:
        raise Refused(400, f"the request is not plain UTF-8 JSON: {str(error)[:200]}") from None
    return body if isinstance(body, dict) else {}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError("a key is repeated")
    return unique


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_no_constant).decode


def _number(node: Any, key: str, *, least: int) -> int | None:
    value = node.get(key) if isinstance(node, dict) else None
    if value is not None and not (type(value) is int and least <= value < 1 << 31):
        raise Malformed(f"`{key}` must be a whole number, and at least {least}")
    return value


def _searches(dialect: Dialect, body: dict[str, Any], found: Findings) -> int:
    if not any(kind == "tool" and name.startswith("web_search") for kind, name in found.needs):
        return 0
    if dialect == CHAT:
        return 1
    if dialect == SEARCH:
        commands = body["commands"] if isinstance(body.get("commands"), dict) else {}
        queries = (commands.get(key) for key in ("search_query", "image_query"))
        return max(1, sum(len(each) for each in queries if isinstance(each, list)))
    limits = [body.get("max_tool_calls"), *(tool.get("max_uses") for tool in found.tools.get("web_search", ()))]
    return max((limit for limit in limits if type(limit) is int and 0 < limit < 1 << 31), default=USUAL_SEARCHES)
