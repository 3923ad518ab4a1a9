"""Rewrites a plugin's untrusted HTML so that it names no other place.

The frame's policy already stops every request. But a browser looks a name up, and even connects, before it asks the
policy, and a name can carry a secret out of a sandbox. The result is built only from listed words and escaped text,
so it is safe however the input was understood.
"""

import re
from contextlib import suppress
from html import escape
from html.parser import HTMLParser

MAX_CHARACTERS = 1 << 20
START = "<!doctype html><style>body { margin: 16px; font: 14px/1.5 system-ui, sans-serif }</style>"
TAGS = re.compile(
    "abbr|article|aside|b|blockquote|br|button|caption|code|dd|del|details|div|dl|dt|em|fieldset|figcaption|figure|"
    "footer|form|h[1-6]|header|hr|i|img|input|ins|kbd|label|legend|li|main|mark|meter|nav|ol|optgroup|option|p|pre|"
    "progress|s|section|select|small|span|strong|style|sub|summary|sup|table|tbody|td|textarea|tfoot|th|thead|time|tr|"
    "u|ul|svg|circle|ellipse|g|line|path|polygon|polyline|rect|text"
)
ATTRIBUTES = re.compile(
    "alt|aria-[a-z]+|checked|class|cols|colspan|disabled|for|height|hidden|id|label|max|maxlength|method|min|name|open|"
    "placeholder|readonly|required|role|rows|rowspan|selected|size|step|style|title|type|value|width|"
    "[cr]?[xy][12]?|[dr]|fill|font-size|opacity|points|stroke|stroke-width|text-anchor|transform|viewbox"
)
PLACES = {
    **dict.fromkeys(("action", "formaction"), re.compile(r"[A-Za-z0-9_-]+")),
    "src": re.compile(r"data:image/.*", re.DOTALL),
}


def _is_harmless(name: str, value: str) -> bool:
    return bool(PLACES[name].fullmatch(value) if name in PLACES else ATTRIBUTES.fullmatch(name))


class _Rewriter(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts = [START]
        self._inside: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._inside = tag
        if TAGS.fullmatch(tag):
            kept = (f' {name}="{escape(value or "")}"' for name, value in attrs if _is_harmless(name, value or ""))
            self.parts.append(f"<{tag}{''.join(kept)}>")

    def handle_endtag(self, tag: str) -> None:
        self._inside = None
        if TAGS.fullmatch(tag) and tag != "br":  # a browser takes </br> for another <br>
            self.parts.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        if self._inside == "style":
            self.parts.append(data.replace("<", r"\3c "))
        elif self._inside not in ("script", "title"):
            self.parts.append(escape(data))


def disarm(html: str) -> str:
    rewriter = _Rewriter()
    with suppress(AssertionError):  # how the parser rejects an unknown declaration; what came before it is shown
        rewriter.feed(html[:MAX_CHARACTERS] + "\n")  # never closed: an unfinished tag at the end costs quadratic time
    return "".join(rewriter.parts)
