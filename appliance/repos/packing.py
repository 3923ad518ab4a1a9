"""Packs that leave the host. libgit2 spends most of its time on a search for deltas, so those for a door have none."""

import fcntl
import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pygit2

from appliance.workers.chunks import CHUNK

HEADER = struct.Struct("!4sII")
COUNT = struct.Struct("!I")


def objects(repository: pygit2.Repository, tip: str, have: str | None) -> list[pygit2.Oid]:
    """Return the objects of `tip` and its history, less what comes with `have`."""
    walk = repository.walk(tip)
    seen = set[pygit2.Oid]()

    def fresh(tree: pygit2.Tree) -> Iterator[pygit2.Oid]:
        if tree.id not in seen:
            seen.add(tree.id)
            yield tree.id
            for item in tree:
                if isinstance(item, pygit2.Tree):
                    yield from fresh(item)
                elif item.id not in seen:
                    seen.add(item.id)
                    yield item.id

    if have:
        walk.hide(have)
        list(fresh(repository[have].peel(pygit2.Tree)))
    return [oid for commit in walk for oid in (commit.id, *fresh(commit.tree))]


def entry(kind: int, content: bytes) -> bytes:
    """Encode a pack entry: the kind and size, seven bits at a time, and the deflated content."""
    heading = [kind << 4 | len(content) & 15]
    rest = len(content) >> 4
    while rest:
        heading[-1] |= 128
        heading.append(rest & 127)
        rest >>= 7
    return bytes(heading) + zlib.compress(content, 1)


def stream(repository: pygit2.Repository, tip: str, have: str | None, cache: Path) -> Iterator[bytes]:
    """Yield a pack in pieces. Every agent starts by asking for the seed, so its entries are made once and kept."""
    count = 0
    seed: Iterator[bytes] = iter(())
    if not have:
        have = str(next(commit.id for commit in repository.walk(tip) if not commit.parent_ids))
        seed = _seed(repository, have, cache / f"seed-{have}")
        [count] = COUNT.unpack(next(seed))
    later = objects(repository, tip, have)
    checksum = hashlib.sha1()
    for part in chain([HEADER.pack(b"PACK", 2, count + len(later))], seed, _entries(repository, later)):
        checksum.update(part)
        yield part
    yield checksum.digest()


def _entries(repository: pygit2.Repository, names: list[pygit2.Oid]) -> Iterator[bytes]:
    return (entry(*repository.odb.read(name)) for name in names)


def _seed(repository: pygit2.Repository, commit: str, path: Path) -> Iterator[bytes]:
    """Yield the number of the seed's entries, and then their bytes."""
    if not path.exists():
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                names = objects(repository, commit, None)
                draft = path.with_suffix(".draft")
                with draft.open("wb") as output:
                    output.writelines(chain([COUNT.pack(len(names))], _entries(repository, names)))
                    output.flush()
                    os.fsync(output.fileno())
                draft.replace(path)
    with path.open("rb") as file:
        yield file.read(COUNT.size)
        yield from iter(lambda: file.read(CHUNK), b"")
