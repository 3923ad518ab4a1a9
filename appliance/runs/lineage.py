"""Which attempts were built on which. Pure."""

from collections.abc import Mapping, Sequence


def descendants(bases: Mapping[str, str], commit: str) -> set[str]:
    """Return the commits built on `commit`. `bases` gives each commit's base, oldest commit first."""
    found = {commit}
    for child, base in bases.items():
        if base in found:
            found.add(child)
    return found - {commit}


def ancestors(bases: Mapping[str, str], commit: str) -> Sequence[str]:
    """Return the commits that `commit` was built on, nearest first, back to the seed."""
    line = []
    while commit in bases:
        commit = bases[commit]
        line.append(commit)
    return line
