"""Which attempts were built on which. Pure."""

from collections.abc import Mapping, Sequence


def descendants(bases: Mapping[str, str], commit: str) -> set[str]:
    """`bases` gives each commit's base, oldest commit first."""
    found = {commit}
    for child, base in bases.items():
        if base in found:
            found.add(child)
    return found - {commit}


def ancestors(bases: Mapping[str, str], commit: str) -> Sequence[str]:
    """Nearest first, back to the seed."""
    line = []
    while commit in bases:
        line.append(commit := bases[commit])
    return line
