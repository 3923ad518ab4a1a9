"""A swarm's commits: its agents' workspaces and its plugins. The methods block, so callers run them in threads."""

import os
from dataclasses import dataclass

import pygit2
from pygit2.enums import MergeFlag, SortMode

from appliance.errors import BadInput, Failure
from appliance.repos.store import Store

NOTHING = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
"""Git's empty tree."""
MAX_TEXT = 256 << 10


@dataclass(frozen=True)
class Step:
    commit: str
    parent: str
    tree: str
    message: str
    source: str | None = None
    """The commit that it reapplies."""


class Workspaces(Store):
    def has(self, commit: str, path: str) -> bool:
        tree = self._open()[commit].peel(pygit2.Tree)
        return path in tree and isinstance(tree[path], pygit2.Blob)

    def text(self, commit: str, path: str) -> str:
        """Empty if there is no such file."""
        content = self._open()[commit].peel(pygit2.Tree)[path].read_raw() if self.has(commit, path) else b""
        return content[:MAX_TEXT].decode("utf-8-sig", "replace")

    def descends(self, commit: str, ancestor: str) -> bool:
        repository = self._open()
        return ancestor in repository and (commit == ancestor or repository.descendant_of(commit, ancestor))

    def steps(self, base: str, tip: str) -> list[Step]:
        """Oldest first. Raises: BadInput, unless they extend `base` in a straight line."""
        commit, found = self._open()[tip].peel(pygit2.Commit), []
        while str(commit.id) != base:
            if len(commit.parent_ids) != 1:
                raise BadInput(f"commits must extend {base[:12]} in a straight line: no merge, amend or reset")
            found.append(_step(commit))
            commit = commit.parents[0]
        return found[::-1]

    def reapply(self, since: str | None, current: str, onto: str) -> tuple[str, list[Step]]:
        """What `current` gained after `since`, on top of `onto`: the new head, and the commits made for it.

        Raises: Failure, on a conflict.
        """
        if since == onto and self.descends(current, onto):
            return current, []
        repository, made = self._open(), list[Step]()
        walk = repository.walk(current, SortMode.TOPOLOGICAL | SortMode.REVERSE)
        for known in filter(None, (since, onto)):
            walk.hide(known)
        head = repository[onto].peel(pygit2.Commit)
        for commit in walk:
            before = (commit.parents[0] if commit.parents else repository[NOTHING]).peel(pygit2.Tree)
            merged = repository.merge_trees(before, head.tree, commit.tree, flags=MergeFlag(0))
            if merged.conflicts:
                paths = sorted({side.path for sides in merged.conflicts for side in sides if side})
                raise Failure(f"Main's commit {str(commit.id)[:12]} conflicts with the Fork in {', '.join(paths[:10])}")
            if (tree := merged.write_tree(repository)) != head.tree_id:
                new = repository.create_commit(None, commit.author, commit.committer, _text(commit), tree, [head.id])
                head = repository[new].peel(pygit2.Commit)
                made.append(_step(head, str(commit.id)))
        if made:
            self._flush(None)
        return str(head.id), made

    def bundle(self, commit: str) -> bytes:
        with self.incoming() as folder:
            return os.fsencode(f"# v2 git bundle\n{commit} HEAD\n\n") + self.pack(commit, None, folder).read_bytes()


def _text(commit: pygit2.Commit) -> str:
    return commit.raw_message.decode(errors="replace")


def _step(commit: pygit2.Commit, source: str | None = None) -> Step:
    return Step(str(commit.id), str(commit.parent_ids[0]), str(commit.tree_id), _text(commit).strip()[:500], source)
