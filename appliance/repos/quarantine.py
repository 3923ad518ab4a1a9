"""Checks one incoming pack, in a process of its own.

That process is jailed in the run's folder, and writes either the objects that the commit needs or the
reason for refusing it. The pack itself is never kept.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import pygit2
from pygit2.enums import ObjectType

from appliance.repos import rules

RECORD = struct.Struct("!BI")
"""Kind and size. The kind is a Git object type, or one of the two below."""
ACCEPTED = 0
REFUSED = 255
INDEX_START = b"\xfftOc\0\0\0\2"


@dataclass(frozen=True)
class Job:
    folder: Path
    store: str
    incoming: str
    """The folder of the incoming pack. It and `store` are within `folder`."""
    tip: str
    base: str | None
    sizes: Mapping[str, int]


class Refused(Exception):
    pass


class Inspection:
    """The check of one pack. Whatever is not in it must come from `base`, a commit that the sender may see.

    With no base, the pack holds a whole history. `sizes` are those of some stored blobs, to save opening them.
    """

    def __init__(self, store: str, incoming: str, base: str | None, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._store = pygit2.Repository(store, pygit2.enums.RepositoryOpenFlag.NO_SEARCH)
        self._pack = pygit2.Odb(incoming)
        self._both = pygit2.Repository(store, pygit2.enums.RepositoryOpenFlag.NO_SEARCH)
        self._both.odb.add_disk_alternate(incoming)
        self._base = pygit2.Oid(hex=base) if base else None
        self._edges = {self._base} if self._base else set()
        self._shapes: dict[pygit2.Oid, tuple[int, int, int]] = {}
        self._new: dict[pygit2.Oid, None] = {}
        self._new_bytes = 0

    def objects(self, tip: str) -> Iterator[tuple[int, bytes]]:
        """Yield what the store lacks, each object after all that it refers to."""
        commits = self._new_commits(pygit2.Oid(hex=tip))
        for commit in commits:
            files, size, _ = self._measure(commit.tree_id, ObjectType.TREE, "", 0)
            if files > rules.MAX_FILES or size > rules.MAX_CHECKOUT_BYTES:
                raise Refused(
                    f"it checks out to {files} files and {size >> 20} MiB; "
                    f"the limits are {rules.MAX_FILES} and {rules.MAX_CHECKOUT_BYTES >> 20} MiB"
                )
        for oid in (*self._new, *(commit.id for commit in reversed(commits))):
            kind, data = self._pack.read(oid)  # libgit2 checks that the content has this id
            yield int(kind), data

    def _new_commits(self, tip: pygit2.Oid) -> list[pygit2.Commit]:
        if tip not in self._pack:
            raise Refused("the pack does not hold the commit")
        found: dict[pygit2.Oid, pygit2.Commit] = {}
        waiting = [tip]
        while waiting:
            oid = waiting.pop()
            if oid in found or oid in self._edges:
                continue
            if oid in self._pack:
                self._count(oid, ObjectType.COMMIT)
                found[oid] = self._both[oid].peel(pygit2.Commit)
                waiting += found[oid].parent_ids
                if (self._base and not found[oid].parent_ids) or len(found) > rules.MAX_COMMITS:
                    raise Refused(f"it must descend from the seed, by at most {rules.MAX_COMMITS} new commits")
            elif self._base and oid in self._store and self._store.descendant_of(self._base, oid):
                self._edges.add(oid)
            else:
                raise self._unknown(oid)
        return list(found.values())

    @cached_property
    def _visible(self) -> set[pygit2.Oid]:
        waiting = [self._store[oid].peel(pygit2.Tree) for oid in self._edges]
        seen = {tree.id for tree in waiting}
        while waiting:
            for entry in waiting.pop():
                if isinstance(entry, pygit2.Tree) and entry.id not in seen:
                    waiting.append(entry)
                seen.add(entry.id)
        return seen

    def _unknown(self, oid: pygit2.Oid) -> Refused:
        # The same words whether or not the store has it, so that asking reveals nothing.
        return Refused(f"it refers to {oid}, which is neither in the pack nor in the commit that it builds on")

    def _count(self, oid: pygit2.Oid, kind: ObjectType) -> int:
        is_new = kind == ObjectType.COMMIT or oid not in self._visible  # a search of the pack is slow to fail
        if is_new and oid not in self._pack:
            raise self._unknown(oid)
        if not is_new and kind == ObjectType.BLOB and str(oid) in self._sizes:
            return self._sizes[str(oid)]
        found, size = (self._pack if is_new else self._store.odb).read_header(oid)
        if found != kind:
            raise Refused(f"{oid} is not a {kind.name.lower()}")
        if is_new:
            self._new_bytes += size
        if self._new_bytes > rules.MAX_CHECKOUT_BYTES or (kind == ObjectType.COMMIT and size > 1 << 20):
            raise Refused(f"the pack expands past {rules.MAX_CHECKOUT_BYTES >> 20} MiB, or a commit past 1 MiB")
        if is_new and kind != ObjectType.BLOB:
            self._pack.read(oid)  # an index can claim any id; this proves it before the store is consulted
        return int(size)

    def _measure(self, oid: pygit2.Oid, kind: ObjectType, path: str, depth: int) -> tuple[int, int, int]:
        """Return entries, bytes and height when checked out. Each object is read once, however often it is named."""
        if oid not in self._shapes or (self._shapes[oid][2] == 0) != (kind == ObjectType.BLOB):
            size = self._count(oid, kind)
            self._shapes[oid] = (1, size, 0) if kind == ObjectType.BLOB else self._measure_tree(oid, path, depth)
            if oid not in self._visible:
                self._new[oid] = None
        if depth + self._shapes[oid][2] > rules.MAX_DEPTH:
            raise Refused(f"it nests deeper than {rules.MAX_DEPTH} folders")
        return self._shapes[oid]

    def _measure_tree(self, oid: pygit2.Oid, path: str, depth: int) -> tuple[int, int, int]:
        if depth > rules.MAX_DEPTH or len(self._shapes) > 10 * rules.MAX_FILES:
            raise Refused(f"it nests deeper than {rules.MAX_DEPTH} folders, or holds too many objects")
        tree = self._both[oid].peel(pygit2.Tree)
        names = set()
        files = 1
        size = 0
        height = 0
        for entry in tree:
            raw_name = entry.raw_name or b""
            mode = entry.filemode
            name = path + raw_name.decode(errors="replace")
            reason = "appears twice" if raw_name in names else rules.why_refused(raw_name, mode)
            if reason:
                raise Refused(f"{name[-300:]!r} {reason}")
            names.add(raw_name)
            kind = ObjectType.TREE if mode == rules.FOLDER else ObjectType.BLOB
            shape = self._measure(entry.id, kind, f"{name}/", depth + 1)
            files += shape[0]
            size += shape[1]
            height = max(height, shape[2])
        if oid not in self._visible and tree.read_raw() != _as_git_writes(tree):
            raise Refused(f"the tree of {path[-300:] or '/'!r} has its entries out of order, or an irregular mode")
        return files, size, height + 1


def _sort_key(entry: pygit2.Object) -> bytes:
    name = entry.raw_name or b""
    return name + b"/" if entry.filemode == rules.FOLDER else name


def _as_git_writes(tree: pygit2.Tree) -> bytes:
    """Return the tree as Git would encode it.

    Git and libgit2 read any other spelling differently: what is a file to one can be a submodule to the other.
    """
    ordered = sorted(tree, key=_sort_key)
    return b"".join(b"%o %s\0%s" % (entry.filemode, entry.raw_name, entry.id.raw) for entry in ordered)


def check_index(index: bytes, pack_size: int) -> None:
    """Check a pack's index.

    libgit2 trusts an index, and reads outside the pack if one says to. Raises: ValueError, struct.error.
    """
    counts = struct.unpack_from("!256I", index, len(INDEX_START))
    offsets_at = len(INDEX_START) + 1024 + 24 * counts[-1]
    end = len(index) - 40
    if not index.startswith(INDEX_START) or list(counts) != sorted(counts) or offsets_at + 4 * counts[-1] != end:
        raise ValueError("the index is malformed")
    if not all(12 <= offset < pack_size - 20 for (offset,) in struct.iter_unpack("!I", index[offsets_at:end])):
        raise ValueError("the index points outside the pack")


def check(job: Job, output: BinaryIO) -> None:
    def emit(kind: int, data: bytes) -> None:
        output.writelines((RECORD.pack(kind, len(data)), data))

    pygit2.option(pygit2.enums.Option.SET_OWNER_VALIDATION, False)
    try:
        for index in Path(job.incoming).glob("pack/*.idx"):
            check_index(index.read_bytes(), index.with_suffix(".pack").stat().st_size)
        for kind, data in Inspection(job.store, job.incoming, job.base, job.sizes).objects(job.tip):
            emit(kind, data)
    except Refused as refusal:
        emit(REFUSED, str(refusal).encode())
    except (pygit2.GitError, KeyError, ValueError, OSError, MemoryError, struct.error):
        emit(REFUSED, b"the pack is damaged")
    else:
        emit(ACCEPTED, b"")
