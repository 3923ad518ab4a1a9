"""Keeps the checkout, and paths that the grader passes, alike in both sandboxes."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from graders import archive, places

NATIVE = b"\x7fELF"
WRITING = os.O_WRONLY | os.O_RDWR
WRITING_EVENTS = frozenset(
    {"os.rename", "os.link", "os.truncate", "os.system", "os.fork", "os.posix_spawn", "subprocess.Popen"}
)


class Activity:
    """Whether this process may have written a file, so that most calls need not look."""

    def __init__(self, *, seen: bool) -> None:
        self._seen = seen
        sys.addaudithook(self._hear)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if (event == "open" and details[2] & WRITING) or event in WRITING_EVENTS:
            self._seen = True

    def take(self) -> bool:
        seen, self._seen = self._seen, False
        return seen


def unsynced(roots: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Regular files that the other side lacks, marked as sent. Links are not followed."""
    for root in roots:
        for path, status in _walk(root):
            if status.st_mtime_ns % 1_000_000_000 != archive.stamp(path):
                with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
                    content = file.read()
                os.utime(path, ns=(int(status.st_mtime) * 1_000_000_000 + archive.stamp(path),) * 2)
                yield path, content


def _walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    try:
        status = os.lstat(path)
        names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else []
    except OSError:
        return
    if stat.S_ISREG(status.st_mode):
        yield path, status
    for name in names:
        if name != "__pycache__":
            yield from _walk(f"{path}/{name}")


def put(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    archive.write_synced(path, content, 0o644, int(time.time()))


def receive(request: dict[str, Any], buffers: list[bytearray]) -> list[str]:
    """The candidate's side: store what came with a request. Returns the paths that the grader passed."""
    paths = request.get("files", ())
    for folder in request.get("folders", ()):
        os.makedirs(folder, exist_ok=True)
    for path, content in zip(paths, buffers[len(buffers) - len(paths) :]):
        put(path, bytes(content))
    return list(request.get("roots", ()))


def written(roots: Iterable[str]) -> dict[str, bytes]:
    """The candidate's side: what to send back."""
    return {path: content for path, content in unsynced(roots) if not content.startswith(NATIVE)}


def is_shareable(path: str) -> bool:
    """Scratch space alone: never the private folder, and never by way of a link."""
    return path.startswith(f"{places.SCRATCH}/") and os.path.realpath(path) == path
