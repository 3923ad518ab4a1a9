"""Finds the Markdown links that lead nowhere."""

import posixpath
import re
from collections.abc import Container, Iterator
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

from appliance.skills.manifest import Diagnostic

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

MAX_PARSED = 1 << 20
# Wherever a link could be, with its target if that is plainly written, and wherever a definition could be.
LINK = re.compile(r"\]\((?:([^\s()<>\\&\]]*+)\))?")
DEFINITION = re.compile(r"[\r\n][ \t>*+\-\d.)]*+\[(?:[^\[\]\\]|\\.)*+\]:", re.DOTALL)
ELSEWHERE = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+:|//", re.IGNORECASE)


def link_problem(target: str, page: str, existing: Container[str]) -> str | None:
    """Return what is wrong with a link, if anything.

    `page` and `existing`, which has folders too, are paths that begin with a skill's name.
    """
    path = unquote(target.partition("#")[0].partition("?")[0])
    if not path or ELSEWHERE.match(target):
        return None
    resolved = posixpath.normpath(posixpath.join(posixpath.dirname(page), path))
    if resolved in existing:
        return None
    is_inside = resolved.partition("/")[0] in existing and not target.lower().startswith("file:")
    return f"the link to {path[:200]!a} {'is broken' if is_inside else 'leaves the imported skills'}"


def faults(text: str, page: str, existing: Container[str], first_line: int = 1) -> Iterator[Diagnostic]:
    """Yield the broken links. Parsing Markdown is slow, so it is done only if a regular expression finds a suspect."""
    suspects = (each[1] is None or link_problem(each[1], page, existing) for each in LINK.finditer(text))
    if not any(suspects) and not ("]:" in text and DEFINITION.search(f"\n{text}")):
        return
    if len(text) > MAX_PARSED:
        yield 1, f"its links cannot be checked, as it is over {MAX_PARSED >> 20} MiB; split it"
        return
    definitions: dict[str, object] = {}
    for block in _parser().parse(text, definitions):
        if block.type != "inline" or "]" not in block.content or not block.map:
            continue
        line = first_line + block.map[0]
        for token in _parser().inline.parse(block.content, _parser(), definitions, []):
            line += token.type in ("softbreak", "hardbreak")
            target = token.attrs.get("href") or token.attrs.get("src")
            if target and (problem := link_problem(str(target), page, existing)):
                yield line, problem


@cache
def _parser() -> "MarkdownIt":
    """Return a parser that stops at blocks, so that only those with a bracket need be read further."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt()
    parser.core.ruler.enableOnly(["normalize", "block"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser
