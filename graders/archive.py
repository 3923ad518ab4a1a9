"""A checkout as one file. Unpacking thousands of files from it takes a tenth of the time that tar does in Python."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

HEADER = struct.Struct("!HIQ")
FILE = 0o100644
EXECUTABLE = 0o100755
LINK = 0o120000


class Entry(NamedTuple):
    path: str
    mode: int
    content: bytes


def heading(path: str, mode: int, size: int) -> bytes:
    """Return the header that precedes a file's content."""
    name = os.fsencode(path)
    return HEADER.pack(len(name), mode, size) + name


def write(entries: Iterable[Entry], path: str) -> None:
    with open(path, "wb") as file:
        for name, mode, content in entries:
            file.writelines((heading(name, mode, len(content)), content))


def read(path: str) -> Iterator[Entry]:
    with open(path, "rb", buffering=1 << 18) as file:
        while header := file.read(HEADER.size):
            name_size, mode, size = HEADER.unpack(header)
            yield Entry(os.fsdecode(file.read(name_size)), mode, file.read(size))


def unpack(entries: Iterable[Entry], root: str) -> None:
    """Write entries below `root`. The entries come from a checked Git tree, so none lies below a link."""
    folders = {root}
    os.makedirs(root, exist_ok=True)
    for name, mode, content in entries:
        path = f"{root}/{name}"
        if (folder := path.rpartition("/")[0]) not in folders:
            os.makedirs(folder, exist_ok=True)
            folders.add(folder)
        if mode == LINK:
            os.symlink(content, path)
        else:
            write_synced(path, content, mode & 0o777, 1_000_000_000)


def stamp(path: str) -> int:
    """Return the nanoseconds of modification time that mark a file as the same in both sandboxes.

    Writing, copying or renaming it loses the mark, so no record is needed of what has been sent.
    """
    return zlib.crc32(os.fsencode(path)) % 1_000_000_000


def write_synced(path: str, content: bytes, permissions: int, seconds: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, permissions)
    try:
        unwritten = memoryview(content)
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        os.utime(descriptor, ns=(seconds * 1_000_000_000 + stamp(path),) * 2)
    finally:
        os.close(descriptor)
