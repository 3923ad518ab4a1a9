"""`task.editable`: `*` stays within a folder, `**` crosses folders, and a folder's name covers what is in it."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from appliance.repos.store import Store


def check_commit(store: Store, base: str, commit: str, patterns: Sequence[str]) -> tuple[bool, list[str]]:
    """Return whether it changes anything, and the first hundred paths that it may not change."""
    changed = store.changed(base, commit)
    return bool(changed), frozen(changed, patterns)[:100]


def frozen(paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return those of `paths` that a submission may not change."""
    split = [[part for part in pattern.split("/") if part not in ("", ".")] for pattern in patterns]
    return [path for path in paths if not any(_matches(each, path.split("/")) for each in split)] if split else []


def _matches(pattern: list[str], path: list[str]) -> bool:
    reached = {0}  # how many of the path's parts the pattern so far can have consumed
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached, default=len(path) + 1), len(path) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(path) and fnmatchcase(path[at], part)}
    names_a_folder = not pattern or not set(pattern[-1]) & set("*?[")
    return bool(reached) if names_a_folder else len(path) in reached
