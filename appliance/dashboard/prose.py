"""Untrusted Markdown as a tree of text and a few plain tags. It never becomes HTML, and its links lead nowhere."""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pydantic import RootModel

from appliance.repos.store import Store

Node = str | list["Node"]
"""Text, or a tag's name followed by its children."""

MAX_CHARACTERS = 50_000
TAGS = {"p", "ul", "ol", "li", "blockquote", "hr", "em", "strong", "s", "table", "thead", "tbody", "tr", "th", "td"}
FRONT_MATTER = re.compile(r"---\r?\n.*?\n---\r?\n", re.DOTALL)
_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


class Prose(RootModel[list[Any]]):
    """A list of nodes. Each is a text, or a list of a tag's name followed by the tag's own nodes."""


def parse(text: str) -> list[Any]:
    """Return the nodes of a Markdown text. A very long text is left as it is."""
    text = text.removeprefix("\ufeff")
    if len(text) > MAX_CHARACTERS:
        return [["pre", text]]
    front = FRONT_MATTER.match(text)
    try:
        body = _children(SyntaxTreeNode(_parser.parse(text[front.end() if front else 0 :])))
    except RecursionError:
        return [["pre", text]]
    return [["pre", front[0].strip("-\r\n")], *body] if front else body


def note(store: Store, blob: str, path: str) -> list[Any]:
    text = store.get(blob).decode(errors="replace")
    return parse(text) if path.lower().endswith(".md") else [["pre", text]]


def _children(node: SyntaxTreeNode, depth: int = 0) -> list[Node]:
    if depth > 40:  # emphasis nests without limit, and neither JSON encoders nor browsers do
        raise RecursionError
    return [part for child in node.children for part in _convert(child, depth + 1)]


def _convert(node: SyntaxTreeNode, depth: int) -> list[Node]:
    inside = _children(node, depth)
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [["br"] if node.type == "hardbreak" else " "]
        case "code_inline":
            return [["code", node.content]]
        case "fence" | "code_block":
            return [["pre", node.content]]
        case "heading":  # below the page's own
            return [["h3" if node.tag == "h1" else "h4", *inside]]
        case "link" | "image":
            target = str(node.attrs.get("href") or node.attrs.get("src"))
            return inside if inside == [target] else [*inside, f" ({target})"]
    return [[node.tag, *inside]] if node.tag in TAGS and not node.hidden else inside
