"""Finds what a run's Git store holds for nothing: earlier versions of notes, and commits that were refused."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import pygit2
from pydantic import Field

from appliance.ledger.reader import Reader

ObjectId = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
"""An object id, checked when a worker returns it because it goes into paths."""
MAX_OBJECTS = 100_000
"""The most objects that one collection removes. The next one finds the rest."""
COMMITS = """SELECT "commit" AS id FROM attempts WHERE run = ?1 UNION SELECT base FROM attempts WHERE run = ?1
    UNION SELECT head FROM agents WHERE run = ?1
    UNION SELECT "commit" FROM holdings JOIN agents USING (principal) WHERE run = ?1
    UNION SELECT seed FROM runs WHERE id = ?1"""
NOTES = "SELECT blob AS id, max(seq) FROM shared WHERE run = ? GROUP BY island, kind, agent, path"


def needed(ledger: Reader, run: str) -> list[str]:
    """Return every commit that the run's events name, and the last version of each note and skill."""
    return [row["id"] for query in (COMMITS, NOTES) for row in ledger.rows(query, run) if row["id"]]


def unreachable(store: Path, roots: list[str], before: float) -> dict[ObjectId, int]:
    """Return the size on disk, by id, of each loose object that no root leads to and that is older than `before`."""
    repository = pygit2.Repository(store, pygit2.enums.RepositoryOpenFlag.NO_SEARCH)
    reached = {pygit2.Oid(hex=root) for root in roots}
    waiting = list(reached)
    while waiting:
        found = repository.get(waiting.pop())
        if found is None:  # the store is damaged, so nothing in it is known to be garbage
            return {}
        if isinstance(found, pygit2.Commit):
            named = [(oid, True) for oid in (found.tree_id, *found.parent_ids)]
        elif isinstance(found, pygit2.Tree):
            named = [(entry.id, isinstance(entry, pygit2.Tree)) for entry in found]
        else:
            continue
        waiting += [oid for oid, names_others in named if names_others and oid not in reached]
        reached.update(oid for oid, _ in named)

    kept = set(map(str, reached))
    garbage: dict[str, int] = {}
    for path in (store / "objects").glob("??/" + "[0-9a-f]" * 38):
        name = path.parent.name + path.name
        status = path.stat()
        if name not in kept and status.st_mtime < before and len(garbage) < MAX_OBJECTS:
            garbage[name] = status.st_blocks * 512
    return garbage


def remove(store: Path, names: Iterable[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            (store / "objects" / name[:2] / name[2:]).unlink()
