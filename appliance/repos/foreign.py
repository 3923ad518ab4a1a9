"""Opens a repository that may have come from anyone."""

import os
from pathlib import Path

import pygit2
from pygit2.enums import RepositoryOpenFlag

from appliance.errors import BadInput


def open_repository(path: Path) -> pygit2.Repository:
    try:
        repository = pygit2.Repository(path, RepositoryOpenFlag.NO_SEARCH)
    except (pygit2.GitError, OSError) as error:
        raise BadInput(f"{path} is not a Git repository that can be opened: {error}") from None
    if not _is_self_contained(path.resolve(), Path(repository.path).resolve(), repository):
        raise BadInput(f"the .git of {path} leads to another repository; `git clone` it, and give the clone")
    return repository


def _is_self_contained(root: Path, own: Path, repository: pygit2.Repository) -> bool:
    """Return whether the repository's .git stays within it.

    An archive's could point at another repository of this host.
    """
    if not own.is_relative_to(root):  # a linked worktree or a submodule, which the other side must know of
        if (pointer := own / "gitdir").is_file():
            return (own / os.fsdecode(pointer.read_bytes().strip())).resolve() == root / ".git"
        return "core.worktree" in repository.config and Path(repository.workdir).resolve() == root
    if (own / "commondir").exists():
        return False
    for folder, folders, names in os.walk(own):
        folders[:] = [name for name in folders if name != "hooks"]
        if any(os.path.islink(f"{folder}/{name}") for name in folders + names):
            return False
    return True
