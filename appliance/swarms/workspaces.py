"""A swarm's commits: its agents' workspaces and its plugins. The methods block, so they run in workers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pygit2
from pygit2.enums import MergeFlag, SortMode

from appliance.errors import BadInput, Failure
from appliance.repos.store import Commit, Store
from appliance.swarms.guest import composer
from appliance.tasks import seed
from graders import archive
from sandbox import trees

NOTHING = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
"""Git's empty tree."""
MAX_TEXT = 256 << 10


@dataclass(frozen=True)
class Step:
    commit: Commit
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
        """Return a file's text, or an empty string if there is no such file."""
        content = self._open()[commit].peel(pygit2.Tree)[path].read_raw() if self.has(commit, path) else b""
        return content[:MAX_TEXT].decode("utf-8-sig", "replace")

    def any_has(self, commits: Sequence[str], path: str) -> bool:
        return any(self.has(commit, path) for commit in commits)

    def language(self, commit: str, plugin: str, command: str) -> Literal["py", "mjs"]:
        """Return the language of a plugin's pin. Raises: BadInput, if it lacks a file."""
        suffix: Literal["py", "mjs"] = "py" if self.has(commit, "runtime.py") else "mjs"
        for path in (f"runtime.{suffix}", f"bin/{command}.{suffix}", "prompt.md"):
            if not self.has(commit, path):
                raise BadInput(f"the plugin {plugin} has no {path.replace('runtime.mjs', 'runtime.py or runtime.mjs')}")
        return suffix

    def composer_of(self, commit: str, context: dict[str, Any]) -> str | list[dict[str, Any]]:
        """Return the file that composes an agent's prompt, or the default prompt's parts if it has none."""
        for file in ("context.py", "context.ts"):
            if self.has(commit, file):
                return file
        return composer.default(partial(self.text, commit), context)

    def commit_folder(self, folder: Path) -> tuple[Commit, list[str]]:
        """Make a root commit of a folder's files. Return it, and some of what was left out."""
        found = seed.of_folder(folder)
        if links := [entry.path for entry in found.files.values() if entry.mode == archive.LINK]:
            raise BadInput(f"{folder / links[0]} is a link, which a workspace cannot begin with")
        return self.seed(found.files.values()), found.left_out[:20]

    def write_folder(self, commit: str, path: Path) -> None:
        with trees.building(path) as draft:
            self.unpack(commit, draft)

    def write_archive(self, commit: str, extra: archive.Entry, path: Path) -> None:
        """Write the commit as an archive, with `extra` in place of all that the commit has in the same top folder."""
        folder = extra.path.partition("/")[0]
        own = (entry for entry in self.files(commit) if entry.path.partition("/")[0] != folder)
        archive.write(chain(own, [extra]), str(path))

    def descends(self, commit: str, ancestor: str) -> bool:
        repository = self._open()
        return ancestor in repository and (commit == ancestor or repository.descendant_of(commit, ancestor))

    def steps(self, base: str, tip: str) -> list[Step]:
        """Return the commits from `base` to `tip`. Raises: BadInput, unless they extend `base` in a straight line."""
        commit = self._open()[tip].peel(pygit2.Commit)
        found = []
        while str(commit.id) != base:
            if len(commit.parent_ids) != 1:
                raise BadInput(f"commits must extend {base[:12]} in a straight line: no merge, amend or reset")
            found.append(_step(commit))
            commit = commit.parents[0]
        return found[::-1]

    def reapply(self, since: str | None, current: str, onto: str) -> tuple[Commit, list[Step]]:
        """Replay on `onto` what `current` gained after `since`. Return the new head, and the commits made for it.

        Raises: Failure, on a conflict.
        """
        if since == onto and self.descends(current, onto):
            return current, []
        repository = self._open()
        made = list[Step]()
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
