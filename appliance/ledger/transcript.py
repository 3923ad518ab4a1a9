"""Reads a stored call as a conversation, in any of the three APIs. Bodies are untrusted and may have any shape."""

import json
from collections.abc import Iterator
from typing import Any

WORDS = (
    "text",
    "content",
    "output",
    "thinking",
    "summary",
    "refusal",
    "message",
    "delta",
    "tool_calls",
    "function",
    "choices",
    "error",
)
CALL_ARGUMENTS = ("input", "arguments", "partial_json")


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _words(node: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list) and depth < 20:
        for at, item in enumerate(node):
            if at > 0:
                yield "\n"
            yield from _words(item, depth + 1)
    elif isinstance(node, dict) and depth < 20:
        if node.get("type") in ("image", "image_url", "input_image", "document", "input_file"):
            yield f"[{node['type']}]"
        if isinstance(node.get("name"), str):
            yield f"\n-> {node['name']} "
        for key in CALL_ARGUMENTS:
            if value := node.get(key):
                yield value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key in (*WORDS, "content_block"):
            yield from _words(node.get(key), depth + 1)


def answer(body: bytes) -> str:
    if (whole := _parse(body)) is not None:
        return "".join(_words(whole)).strip()
    events = [
        event for line in body.splitlines() if line.startswith(b"data:") and isinstance(event := _parse(line[5:]), dict)
    ]
    if final := "".join(_words(events[-1].get("response"))).strip() if events else "":
        return final  # Responses repeats the whole answer in its last event
    return "".join(word for event in events for word in _words(event)).strip() or body.decode(errors="replace")


def conversation(request: bytes, response: bytes) -> list[tuple[str, str]]:
    """Return who spoke, and what they said."""
    body = _parse(request)
    if not isinstance(body, dict):
        body = {}
    turns = [("system", body.get("system") or body.get("instructions"))]
    history = body.get("messages") or body.get("input")
    for item in history if isinstance(history, list) else [history]:
        turns.append((str(item.get("role") or item.get("type")) if isinstance(item, dict) else "user", item))
    said = [(speaker, "".join(_words(content)).strip()) for speaker, content in turns]
    return [(speaker, text) for speaker, text in (*said, ("answer", answer(response))) if text]
