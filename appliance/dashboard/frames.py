"""Cleans a plugin's untrusted HTML so that it names no other place.

The frame's policy already stops every request. But a browser looks a name up, and even connects, before it asks the
policy, and a name can carry a secret out of a sandbox. So only listed tags and attributes are kept.
"""

import re

import nh3

MAX_CHARACTERS = 1 << 20
START = "<!doctype html><style>body { margin: 16px; font: 14px/1.5 system-ui, sans-serif }</style>"
TAGS = """
    abbr article aside b blockquote br button caption code dd del details div dl dt em fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hr i img input ins kbd label legend li main mark meter nav ol optgroup option
    p pre progress s section select small span strong style sub summary sup table tbody td textarea tfoot th thead
    time tr u ul svg circle ellipse g line path polygon polyline rect text
"""
ATTRIBUTES = """
    alt checked class cols colspan disabled for height hidden id label max maxlength method min name open placeholder
    readonly required role rows rowspan selected size step style title type value width
    cx cy d fill font-size opacity points r rx ry stroke stroke-width text-anchor transform viewBox x x1 x2 y y1 y2
"""
ACTION = re.compile(r"[A-Za-z0-9_-]+")
ADDRESSES = {"action": ACTION, "formaction": ACTION, "src": re.compile(r"data:image/.*", re.DOTALL)}
"""The attributes that hold an address, and what each may be."""
STYLE_SHEET = re.compile(r"(<style[^>]*>)(.*?)(?=</style>)", re.DOTALL)


def _allowed_value(_tag: str, attribute: str, value: str) -> str | None:
    if attribute in ADDRESSES and not ADDRESSES[attribute].fullmatch(value):
        return None
    return value


def _escape_style_sheet(found: re.Match[str]) -> str:
    """nh3 leaves CSS as it is. A browser that ignores `<style>` there, as some do in `<select>`, would read tags."""
    start_tag, css = found.groups()
    return start_tag + css.replace("<", r"\3c ")


def disarm(html: str) -> str:
    """Return a whole page. This is a job for a worker, because deep nesting takes quadratic time."""
    cleaned = nh3.clean(
        html[:MAX_CHARACTERS].encode(errors="replace").decode(),
        tags=set(TAGS.split()),
        clean_content_tags={"script", "title"},
        attributes={"*": {*ATTRIBUTES.split(), *ADDRESSES}},
        generic_attribute_prefixes={"aria-"},
        attribute_filter=_allowed_value,
        url_schemes={"data"},
        link_rel=None,
    )
    return START + STYLE_SHEET.sub(_escape_style_sheet, cleaned)
