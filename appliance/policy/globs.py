"""Patterns in which `*` stands for any text, and nothing else is special."""

import re
from fnmatch import fnmatchcase
from functools import cache

MAX_STARS = 4


def check(pattern: str) -> str:
    if set(pattern) & set("?[]") or pattern.count("*") > MAX_STARS or not 0 < len(pattern) <= 253:
        raise ValueError(f"{pattern!r} is not a pattern: use a name with at most {MAX_STARS} `*` and no `?` or `[`")
    return re.sub(r"\*+", "*", pattern)


def matches(pattern: str, text: str) -> bool:
    """Given another pattern as `text`, this tells whether `pattern` matches all that it does."""
    return fnmatchcase(text, pattern)


def intersect(first: str, second: str) -> list[str]:
    """Patterns that together match exactly the texts that both of these match."""
    if "*" not in first + second:
        return [first] if first == second else []

    @cache
    def both(a: str, b: str) -> frozenset[str]:
        if matches(a, b) or matches(b, a):
            return frozenset({b if matches(a, b) else a})
        if "*" not in a or "*" not in b:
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
