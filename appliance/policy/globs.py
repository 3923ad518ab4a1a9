"""Patterns in which `*` stands for any text, and nothing else is special."""

import re
from functools import cache

MAX_STARS = 4


def check(pattern: str) -> str:
    if set(pattern) & set("?[]") or pattern.count("*") > MAX_STARS or not 0 < len(pattern) <= 253:
        raise ValueError(f"{pattern!r} is not a pattern: use a name with at most {MAX_STARS} `*` and no `?` or `[`")
    return re.sub(r"\*+", "*", pattern)


def matches(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches `text`. If `text` is a pattern too, whether it matches all that `text` does."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    position = len(first)
    end = len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for part in middle:
        found = text.find(part, position, end)
        if found < 0:
            return False
        position = found + len(part)
    return True


def _ends_agree(first: str, second: str) -> bool:
    """Return whether two patterns with `*` share a match, which depends only on their fixed beginnings and endings."""
    heads = sorted((first.partition("*")[0], second.partition("*")[0]), key=len)
    tails = sorted((first.rpartition("*")[2], second.rpartition("*")[2]), key=len)
    return heads[1].startswith(heads[0]) and tails[1].endswith(tails[0])


def intersect(first: str, second: str) -> list[str]:
    """Return patterns that together match exactly the texts that both of these match."""
    if "*" not in first:
        return [first] if matches(second, first) else []
    if "*" not in second:
        return [second] if matches(first, second) else []

    @cache
    def both(a: str, b: str) -> frozenset[str]:
        if matches(a, b) or matches(b, a):
            return frozenset({b if matches(a, b) else a})
        if "*" not in a or "*" not in b or not _ends_agree(a, b):
            return frozenset()
        if a[0] == b[0] == "*":
            found = {"*" + rest.lstrip("*") for rest in both(a[1:], b) | both(a, b[1:])}
        elif a[0] == "*":
            found = {*both(a[1:], b), *(b[0] + rest for rest in both(a, b[1:]))}
        elif b[0] == "*":
            return both(b, a)
        else:
            found = {a[0] + rest for rest in both(a[1:], b[1:])} if a[0] == b[0] else set()
        return frozenset(p for p in found if not any(q != p and matches(q, p) for q in found))

    return sorted(both(first, second))
