"""Files that the candidate wrote and that did not come back. A grader that looks for one gets no score."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any

from graders import places
from graders.sealing import files, notes


def note(path: str) -> None:
    if path.startswith(f"{places.SCRATCH}/") and not path.startswith(places.EVAL_LOGS) and "\0" not in path:
        entry = f"{_version(path)} {path}"
        if not notes.includes(notes.DROPPED, entry):
            notes.add(notes.DROPPED, [entry])


def _version(path: str) -> str:
    return "".join(f"{status.st_ino}:{status.st_mtime_ns}" for _, status in files.walk(path, depth=0))


@lru_cache(maxsize=1)
def _versions(_size: int) -> dict[str, str]:
    """Return each dropped file with the version that the grader had of it then, and the folders that hold them."""
    found = {}
    for version, _, path in (entry.partition(" ") for entry in notes.entries(notes.DROPPED)):
        found[path] = version
        if path.startswith(f"{places.CHECKOUT}/"):  # in one process, its relative paths would be the grader's
            found.setdefault(places.START + path.removeprefix(places.CHECKOUT), "")
        while (path := os.path.dirname(path)).startswith(f"{places.SCRATCH}/"):
            found.setdefault(path, "")
    return found


def check(sought: Any) -> None:
    """Refuse to go on if the candidate has a later version of this file."""
    if size := notes.size(notes.DROPPED):
        path = os.path.abspath(os.fsdecode(sought))
        version = _versions(size).get(path)
        if version == _version(path) and (version or not os.path.lexists(path)):
            name = path.removeprefix(f"{places.CHECKOUT}/").removeprefix(f"{places.START}/")
            notes.flag(notes.ANSWERED)
            notes.refuse(
                f"the candidate wrote {name!a}, which the grader looks for but did not choose as an output. "
                "If it is one, list it in grader.outputs, or call self.candidate.output(path) first",
                is_candidates=True,
            )


def check_folder(folder: str) -> None:
    for path in _versions(notes.size(notes.DROPPED)):
        if os.path.dirname(path) == folder != places.START and not os.path.lexists(path):
            notes.said([path])  # the refusal quotes a name that the candidate chose
            check(path)
