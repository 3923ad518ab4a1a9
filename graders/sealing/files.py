"""Finds the files that have been written, on either side, without keeping a list of them.

A file's modification time carries a stamp, which writing, copying or renaming the file loses.
"""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from graders import archive, places

NATIVE = b"\x7fELF"
WRITING = os.O_WRONLY | os.O_RDWR
WRITING_EVENTS = frozenset(
    {f"os.{name}" for name in ("rename", "link", "symlink", "truncate", "remove", "mkdir", "rmdir", "chmod")}
    | {"os.system", "os.fork", "os.posix_spawn", "subprocess.Popen", "sqlite3.connect"}
)
# Added to `archive.stamp`: the file came from the other side, went to it, or only its name did.
RECEIVED = 0
SENT = 1
NAMED = 2
MAX_NAMED = 1000
MAX_POLLED = 8
USUAL_FILE = stat.S_IFREG | 0o644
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


def walk(path: str, depth: int = 100, *, everything: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the regular files at or below `path`, or all that is there. Links are not followed."""
    try:
        status = os.lstat(path)
        names = os.listdir(path) if depth and stat.S_ISDIR(status.st_mode) else []
    except OSError:
        return
    if everything or stat.S_ISREG(status.st_mode):
        yield path, status
    for name in names:
        if name != "__pycache__" and f"{path}/{name}" != INCOMING:
            yield from walk(f"{path}/{name}", depth - 1, everything=everything)


def content(path: str, limit: int = -1) -> bytes:
    with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
        return file.read(limit)


def open_paths() -> list[str]:
    return [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]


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


def _modes(roots: Iterable[str]) -> dict[str, int]:
    return {path: status.st_mode for root in roots for path, status in walk(root, everything=True)}


def _change_times(paths: Iterable[str]) -> list[int]:
    return [status.st_ctime_ns for path in paths for _, status in walk(path, 0, everything=True)]


class Given:
    """The candidate's side: the paths that one of its processes has been given."""

    def __init__(self) -> None:
        self._outputs: set[str] = set()
        self._roots: list[str] = []
        self._modes: dict[str, int] = {}
        self._times: list[int] = []

    def receive(self, request: dict[str, Any], buffers: list[bytearray]) -> None:
        """Store what came with a request. Another call may be looking, so each file appears whole."""
        if "outputs" not in request:
            return
        paths = request["files"]
        for folder in request["folders"]:
            os.makedirs(folder, exist_ok=True)
        for path, data in zip(paths, buffers[len(buffers) - len(paths) :]):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.makedirs(INCOMING, exist_ok=True)
            archive.write_synced(draft := f"{INCOMING}/{os.urandom(8).hex()}", bytes(data), 0o644, int(time.time()))
            _set_stamp(draft, os.lstat(draft), archive.stamp(path) - archive.stamp(draft))
            os.replace(draft, path)
        self._outputs.update(request["outputs"])
        roots = [*request["inputs"], *request["outputs"]]
        self._roots = list(dict.fromkeys([*roots, *self._roots]))
        self._modes |= _modes({*roots, *paths})

    def seem_changed(self) -> bool:
        """Native code writes without Python hearing of it, so the latest paths are looked at after every call."""
        return _change_times(self._roots[:MAX_POLLED]) != self._times

    def written(self) -> tuple[dict[str, Any], list[bytes]]:
        """Return the outputs that it has written, the names of all else that it has, and the modes that have changed.

        What has been removed has the mode 0.
        """
        sent = {path: NATIVE if data.startswith(NATIVE) else data for path, data in unsent(list(self._outputs))}
        others = (each for each in walk(places.SCRATCH) if stamp_of(*each) not in (RECEIVED, SENT, NAMED))
        named = []
        for path, status in islice(others, MAX_NAMED):
            named.append(path)
            with suppress(OSError):
                _set_stamp(path, status, NAMED)
        before = self._modes
        now = _modes(self._roots)
        modes = {path: mode for path, mode in now.items() if mode != before.get(path, USUAL_FILE)}
        modes |= {path: 0 for path in before if path not in now and not os.path.lexists(path)}
        self._modes = now
        self._times = _change_times(self._roots[:MAX_POLLED])
        return {"files": list(sent), "named": named, "modes": modes}, list(sent.values())
