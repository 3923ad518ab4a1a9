"""Keeps what people and agents wrote apart from the signed line, so that it can be purged.

The line holds a blank in place of each such field, and the SHA-256 of its *texts*: one JSON object with the real
values and a random salt. The salt keeps a short secret from being guessed from the digest.
"""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

WITHHELD = "[withheld]"
EVENTS = "events LEFT JOIN texts USING (seq)"
"""The FROM clause of a query that selects `line` and `content`."""

Json = dict[str, Any]


def split(data: Json, paths: Iterable[str]) -> tuple[Json, bytes | None]:
    """Return the data to sign, and its texts if it has any. A path has dots, and `*` for every key or item."""
    public = data
    for path in paths:
        public = _blanked(public, path.split("."))
    private = {name: value for name, value in data.items() if public[name] != value}
    if not private:
        return data, None
    return public, json.dumps({"salt": os.urandom(16).hex(), "data": private}, allow_nan=False).encode()


def _blanked(value: Any, path: Sequence[str]) -> Any:
    if not path:
        return _blank_for(value)
    step = path[0]
    rest = path[1:]
    if isinstance(value, dict):
        return {key: _blanked(item, rest) if step in ("*", key) else item for key, item in value.items()}
    if isinstance(value, list) and step == "*":
        return [_blanked(item, rest) for item in value]
    return value


def _blank_for(value: Any) -> Any:
    if isinstance(value, str):
        return WITHHELD if value else ""
    if isinstance(value, list | dict):
        return type(value)()
    return None


def decode(line: bytes, content: bytes | None) -> Json:
    """Return the event, with its texts put back unless they have been purged."""
    event: Json = json.loads(line)
    if content and "texts" in event:
        event["data"] |= json.loads(content)["data"]
    return event


def restored_line(line: bytes, content: bytes | None) -> bytes:
    return json.dumps(decode(line, content), separators=(",", ":")).encode() if content else line
