"""The commits of one ask or workflow: its seed, what each agent made, and merges of those."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pygit2
from pygit2.enums import MergeFlag

from appliance.errors import BadInput, Failure, NotFound
from appliance.home import Home
from appliance.repos.store import Commit, Store
from appliance.skills import repositories, sources
from appliance.tasks import seed
from appliance.workflows import WORKFLOW

MAX_INLINE_PATCH = 16 << 20
AUTHOR = pygit2.Signature("Workflow", "workflow@appliance.invalid", 946684800, 0)


def read_repository(home: Home, path: Path | None, commit: str | None, say: Callable[[str], None]) -> seed.Seed:
    """Read a seed: one commit of a repository, so that no agent gets untracked files, or a plain folder."""
    if path is None:
        return seed.Seed()
    root = sources.outside(home, path)
    top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), None)
    if top == root or (commit and not top):
        return repositories.read(home, root, commit or "HEAD")
    if top:
        whole = repositories.read(home, top, commit or "HEAD")
        prefix = f"{root.relative_to(top)}/"
        below = {name.removeprefix(prefix): entry for name, entry in whole.files.items() if name.startswith(prefix)}
        if below or commit:
            say(f"{root} is part of {top}; to apply its patch there, give `git apply` --directory={prefix}")
            left_out = [each for each in whole.left_out if each.startswith(prefix)]
            return seed.Seed({name: entry._replace(path=name) for name, entry in below.items()}, left_out)
    if home.root.is_relative_to(root):
        raise BadInput(f"{path} holds the appliance's home, and so its keys")
    return seed.of_folder(root)


class History(Store):
    @classmethod
    def of(cls, home: Home, run: str) -> "History":
        if not (folder := home.folder_of(WORKFLOW, run) / "git").exists():
            raise NotFound(f"the files of {run} have been removed")
        return cls(folder)

    def seed_from(self, home: Home, path: Path | None, commit: str | None) -> tuple[Commit, list[str]]:
        """Return the seed's commit, and what to tell the user about it."""
        remarks: list[str] = []
        found = read_repository(home, path, commit, remarks.append)
        if found.left_out:
            more = ", ..." if len(found.left_out) > 20 else ""
            remarks.append(f"left out: {', '.join(found.left_out[:20])}{more}")
        return self.seed(found.files.values()), remarks

    def summary(self, before: str, after: str) -> tuple[list[str], bytes | None]:
        """Return the changed paths, and the patch unless it is too large for JSON or is not UTF-8."""
        paths = [path.encode(errors="replace").decode() for path in self.changed(before, after)]
        patch = bytearray()
        for part in self.whole_patch(before, after):
            patch += part
            if len(patch) > MAX_INLINE_PATCH:
                return paths, None
        try:
            patch.decode()
        except UnicodeDecodeError:
            return paths, None
        return paths, bytes(patch)

    def merge(self, base: str, tips: Sequence[str]) -> Commit:
        """Merge `tips`, always into the same commit. Raises: Failure, if two of them change the same lines."""
        repository = self._open()
        merged = ancestor = repository[base].peel(pygit2.Tree).id
        for tip in tips:
            index = repository.merge_trees(ancestor, merged, repository[tip].peel(pygit2.Tree).id, flags=MergeFlag(0))
            if index.conflicts:
                paths = sorted({side.path for sides in index.conflicts for side in sides if side})
                raise Failure(f"parallel agents made conflicting changes to {', '.join(map(ascii, paths[:10]))}")
            merged = index.write_tree(repository)
        commit = repository.create_commit(None, AUTHOR, AUTHOR, "Merge\n", merged, [base])
        self._flush(None)
        return str(commit)
