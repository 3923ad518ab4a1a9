"""Patches between two trees. Comparing by lines takes about 70 bytes for each, so very long files are not compared."""

import os
from collections.abc import Iterator

import pygit2
from pygit2.enums import DiffOption

MAX_SHOWN = 1 << 20
MAX_LINES = 1_000_000
MAX_COMPARED_BYTES = 128 << 20


def shown(repository: pygit2.Repository, before: pygit2.Tree, after: pygit2.Tree) -> str:
    """Return a diff for a person to read, which says what it leaves out."""
    diff = before.diff_to_tree(after)
    text = bytearray()
    for number, delta in enumerate(diff.deltas):
        if _is_too_long(repository, delta):
            name = os.fsdecode(delta.new_file.raw_path)
            text += f"[{name!a} differs, and is too long to compare]\n".encode()
        elif patch := diff[number]:
            text += patch.data
        if len(text) > MAX_SHOWN:
            return text[:MAX_SHOWN].decode(errors="replace") + "\n[cut at 1 MiB]\n"
    return text.decode(errors="replace")


def whole(repository: pygit2.Repository, before: pygit2.Tree, after: pygit2.Tree) -> Iterator[bytes]:
    """Yield a patch for `git apply`, with nothing left out.

    A file that is too long to compare is given as a binary one.
    """
    by_lines = before.diff_to_tree(after, DiffOption.SHOW_BINARY)
    by_bytes = before.diff_to_tree(after, DiffOption.SHOW_BINARY | DiffOption.FORCE_BINARY)
    for number, delta in enumerate(by_lines.deltas):
        diff = by_bytes if _is_too_long(repository, delta) else by_lines
        if patch := diff[number]:
            yield patch.data


def _is_too_long(repository: pygit2.Repository, delta: pygit2.DiffDelta) -> bool:
    for side in (delta.old_file, delta.new_file):
        if not side.mode:  # the file is new, or was deleted
            continue
        size = repository.odb.read_header(side.id)[1]
        if size > MAX_COMPARED_BYTES:
            return True
        if size > MAX_LINES and repository[side.id].read_raw().count(b"\n") > MAX_LINES:
            return True
    return False
