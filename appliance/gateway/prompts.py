"""The most tokens that a prompt can come to.

With nothing else to go on, that is one for each byte of text. But most requests are an earlier one with a few
more messages, and the provider has counted the earlier one. Then only the new messages are taken by the byte.
"""

import hashlib
import marshal
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from appliance.gateway.schema.rules import Findings, words

HIDDEN_PROMPT = 64
"""Tokens that a provider may put around a request's own. With tools it is a preamble, and longer."""
HIDDEN_TOOL_PROMPT = 1024
PREFIXES = 128
REMEMBERED = 20_000
NOT_IN_THE_PROMPT = words(
    """max_tokens max_completion_tokens max_output_tokens stream stream_options temperature top_p
    metadata client_metadata user safety_identifier prompt_cache_key diagnostics"""
)


@dataclass(frozen=True)
class Prefix:
    digest: bytes
    """The hash of a request's settings and its conversation up to some item."""
    rest: int
    """The most tokens that the items after that one come to."""


def count_shown_tools(found: Findings) -> None:
    """Add a deferred tool's size to the prompt each time that something refers to it."""
    sizes = {name: len(_pack(found.tools.get(name))) for name in {name for _, name in found.tools_shown}}
    for position, name in found.tools_shown:
        found.extra_tokens[position] += sizes[name]


def bound(size: int, found: Findings) -> int:
    return size + sum(found.extra_tokens.values()) + (HIDDEN_TOOL_PROMPT if found.tools else HIDDEN_PROMPT)


def prefixes(body: dict[str, Any], conversation: str, found: Findings) -> tuple[Prefix, ...]:
    """Return the request's longest prefixes, starting with the whole of it."""
    items = body[conversation] if type(body.get(conversation)) is list else []
    settings = {key: value for key, value in body.items() if key not in NOT_IN_THE_PROMPT and value is not items}
    running = hashlib.sha256(_pack(settings))
    digests = [running.digest()]
    sizes = [0]
    for position, item in enumerate(items):
        packed = _pack(_without_cache_marks(item))
        running.update(packed)
        if position >= len(items) - PREFIXES:
            digests.append(running.digest())
            sizes.append(len(packed) + found.extra_tokens.get(position, 0))
    if len(items) > PREFIXES:
        del digests[0], sizes[0]
    longest_first = []
    rest = HIDDEN_PROMPT
    for digest, size in zip(reversed(digests), reversed(sizes), strict=True):
        longest_first.append(Prefix(digest, rest))
        rest += size
    return tuple(longest_first)


def _pack(value: Any) -> bytes:
    """Serialize a value for hashing.

    Equal values give equal bytes in this marshal version, and it is quicker than JSON.
    """
    return marshal.dumps(value, 2)


def _without_cache_marks(item: dict[str, Any]) -> dict[str, Any]:
    """Return the item without cache marks.

    Clients move their mark to the newest message, and to carry it they turn a string into a block.
    """
    if type(item.get("content")) is not list:
        return item
    content: Any = [
        {key: value for key, value in block.items() if key not in ("cache_control", "prompt_cache_breakpoint")}
        if type(block) is dict
        else block
        for block in item["content"]
    ]
    match content:
        case [{"type": "text", "text": text, **others}] if not others:
            content = text
    return item | {"content": content}


class Counts:
    """What providers counted for recent prompts. Each is kept apart by its `owner`, so callers share nothing."""

    def __init__(self) -> None:
        self._tokens: OrderedDict[tuple[str, bytes], int] = OrderedDict()

    def remember(self, owner: str, prefixes: tuple[Prefix, ...], tokens: int) -> None:
        if prefixes and tokens:
            self._tokens[owner, prefixes[0].digest] = tokens
            if len(self._tokens) > REMEMBERED:
                self._tokens.popitem(last=False)

    def bound(self, owner: str, prefixes: tuple[Prefix, ...]) -> int | None:
        for prefix in prefixes:
            if tokens := self._tokens.get((owner, prefix.digest)):
                return tokens + prefix.rest
        return None
