"""Parses a harness's lines of JSON at a bounded cost to the event loop."""

import json
from collections import deque
from typing import Any

MAX_LINE = 32 << 20
"""A longer line is dropped."""
MAX_INLINE = 256 << 10
"""A longer line is abridged by a worker first."""
MAX_VALUES = 5000
MAX_TEXT = 2 << 20
"""The most text in all strings together.

It is more than an answer may be, so a cut answer is refused and never passed on.
"""


def abridge(line: bytes) -> bytes:
    """Return the same message without its deepest values, or nothing if it is not a JSON object.

    An adapter reads only the first few levels. Below those, harnesses repeat whole conversations and images.
    """
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return b""
    if not isinstance(message, dict):
        return b""
    values_left = MAX_VALUES
    text_left = MAX_TEXT
    abridged: dict[str, Any] = {}
    waiting: deque[tuple[Any, Any]] = deque([(message, abridged)])
    while waiting:
        source, copy = waiting.popleft()
        for key, value in source.items() if isinstance(source, dict) else enumerate(source):
            if not values_left:
                break
            values_left -= 1
            kept = value
            if isinstance(value, str):
                kept = value[: max(text_left, 200)]
                text_left -= len(kept)
            elif isinstance(value, dict | list):
                kept = type(value)()
                waiting.append((value, kept))
            if isinstance(copy, dict):
                copy[str(key)[:200]] = kept
            else:
                copy.append(kept)
    return json.dumps(abridged).encode()
