"""Writes an attempt into the user's own repository as a branch. Their files and HEAD stay as they are."""

from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from appliance.errors import BadInput
from appliance.repos.store import Store, entries


def export(store: Store, seed: str, commit: str, origin: str | None, path: Path, branch: str, message: str) -> str:
    """Return the branch's commit.

    If the run was seeded from a commit that this repository has, the attempt's changes become one
    commit on top of that. Otherwise the branch has the attempt's own history, from the seed.
    """
    if not (found := pygit2.discover_repository(path)):
        raise BadInput(f"{path} is not in a Git repository")
    target = pygit2.Repository(found)
    reference = f"refs/heads/{branch}"
    if not pygit2.reference_is_valid_name(reference) or reference in target.references:
        raise BadInput(f"{branch} is not a branch name, or that branch exists")
    if not origin or origin not in target:
        with store.incoming() as folder:
            pack = store.pack(commit, None, folder)
            for file in (pack, pack.with_suffix(".idx")):
                Path(target.path, "objects/pack", file.name).write_bytes(file.read_bytes())
        return str(pygit2.Repository(found).references.create(reference, commit).target)

    changed = set(store.changed(seed, commit))
    index = pygit2.Index()
    for name, mode, entry in entries(target[origin].peel(pygit2.Tree)):
        if name not in changed:
            index.add(pygit2.IndexEntry(name, entry.id, FileMode(mode)))
    for name, mode, content in store.files(commit):
        if name in changed:
            index.add(pygit2.IndexEntry(name, target.create_blob(content), FileMode(mode)))
    author = pygit2.Signature("Appliance", "appliance@appliance.invalid")
    return str(target.create_commit(reference, author, author, message, index.write_tree(target), [origin]))
