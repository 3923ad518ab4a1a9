"""Finds the files that have been written, on either side, without keeping a list of them.

A file's modification time carries a stamp, which writing, copying or renaming the file loses.
"""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from graders import archive, places

NATIVE = b"\x7fELF"
WRITING = os.O_WRONLY | os.O_RDWR
WRITING_EVENTS = frozenset(
    {"os.rename", "os.link", "os.truncate", "os.system", "os.fork", "os.posix_spawn", "subprocess.Popen"}
)
# Added to `archive.stamp`: the file came from the other side, went to it, or only its name did.
RECEIVED = 0
SENT = 1
NAMED = 2
MAX_NAMED = 1000
INCOMING = f"{places.SCRATCH}/.incoming"


class Activity:
    """Whether this process may have written a file, so that most calls need not look."""

    def __init__(self, *, seen: bool) -> None:
        self._seen = seen
        sys.addaudithook(self._on_audit_event)

    def _on_audit_event(self, event: str, details: tuple[Any, ...]) -> None:
        if (event == "open" and details[2] & WRITING) or event in WRITING_EVENTS:
            self._seen = True

    def take(self) -> bool:
        seen = self._seen
        self._seen = False
        return seen


def stamp_of(path: str, status: os.stat_result) -> int:
    return (status.st_mtime_ns - archive.stamp(path)) % 1_000_000_000


def _set_stamp(path: str, status: os.stat_result, stamp: int) -> None:
    nanoseconds = int(status.st_mtime) * 1_000_000_000 + archive.stamp(path) + stamp
    os.utime(path, ns=(nanoseconds, nanoseconds))


def is_candidates(path: str) -> bool:
    """On the grader's side, return whether this file was submitted or delivered, and is still as it came."""
    return any(stamp_of(path, status) == RECEIVED for _, status in walk(path, depth=0))


def walk(path: str, depth: int = 100) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the regular files at or below `path`. Links are not followed."""
    try:
        status = os.lstat(path)
        names = os.listdir(path) if depth and stat.S_ISDIR(status.st_mode) else []
    except OSError:
        return
    if stat.S_ISREG(status.st_mode):
        yield path, status
    for name in names:
        if name != "__pycache__" and f"{path}/{name}" != INCOMING:
            yield from walk(f"{path}/{name}", depth - 1)


def content(path: str, limit: int = -1) -> bytes:
    with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
        return file.read(limit)


def has_unsent(path: str) -> bool:
    return any(stamp_of(*found) not in (RECEIVED, SENT) for found in walk(path))


def unsent(roots: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the files that the other side lacks, which are then stamped as sent."""
    for root in roots:
        for path, status in walk(root):
            if stamp_of(path, status) not in (RECEIVED, SENT):
                data = content(path)
                _set_stamp(path, status, SENT)
                yield path, data


def receive(request: dict[str, Any], buffers: list[bytearray]) -> None:
    """On the candidate's side, store what came with a request. Another call may be looking, so each appears whole."""
    paths = request.get("files", ())
    for folder in request.get("folders", ()):
        os.makedirs(folder, exist_ok=True)
    for path, data in zip(paths, buffers[len(buffers) - len(paths) :]):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.makedirs(INCOMING, exist_ok=True)
        draft = f"{INCOMING}/{os.urandom(8).hex()}"
        archive.write_synced(draft, bytes(data), 0o644, int(time.time()))
        _set_stamp(draft, os.lstat(draft), archive.stamp(path) - archive.stamp(draft))
        os.replace(draft, path)


def written(outputs: Collection[str]) -> tuple[dict[str, Any], list[bytes]]:
    """On the candidate's side, return the outputs that it has written, and the names of all else that it has."""
    sent = {path: NATIVE if data.startswith(NATIVE) else data for path, data in unsent(outputs)}
    others = (each for each in walk(places.SCRATCH) if stamp_of(*each) not in (RECEIVED, SENT, NAMED))
    named = []
    for path, status in islice(others, MAX_NAMED):
        named.append(path)
        with suppress(OSError):
            _set_stamp(path, status, NAMED)
    return {"files": list(sent), "named": named}, list(sent.values())
