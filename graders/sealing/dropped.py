"""Changes that the candidate made to files and that did not come back. A grader that looks for one gets no score."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, NoReturn

from graders import places
from graders.sealing import files, notes

WROTE = "wrote"
REMOVED = "removed"
SET_MODE = "set the mode of"


def note(path: str, change: str = WROTE) -> None:
    if path.startswith(f"{places.SCRATCH}/") and not path.startswith(places.EVAL_LOGS) and "\0" not in path:
        entry = f"{change},{_version(path)},{path}"
        if not notes.includes(notes.DROPPED, entry):
            notes.add(notes.DROPPED, [entry])
        if change == WROTE and os.path.lexists(path) and path in files.open_paths():
            _refuse(path, change)  # no later read of it would be heard


def _version(path: str) -> str:
    return "".join(f"{status.st_ino}:{status.st_mtime_ns}" for _, status in files.walk(path, depth=0))


@lru_cache(maxsize=1)
def _versions(_size: int) -> dict[tuple[str, str], str]:
    """Return each change with the grader's version of the file then, and the folders that new files lie in."""
    found = {}
    for change, version, path in (entry.split(",", 2) for entry in notes.entries(notes.DROPPED)):
        found[change, path] = version
        if change != WROTE:
            continue
        if path.startswith(f"{places.CHECKOUT}/"):  # in one process, its relative paths would be the grader's
            found.setdefault((WROTE, places.START + path.removeprefix(places.CHECKOUT)), "")
        while (path := os.path.dirname(path)).startswith(f"{places.SCRATCH}/"):
            found.setdefault((WROTE, path), "")
    return found


def check(sought: Any, *changes: str) -> None:
    """Refuse to go on if the candidate has made one of these changes since the grader last wrote this file."""
    if not isinstance(sought, int) and (size := notes.size(notes.DROPPED)):
        path = os.path.abspath(os.fsdecode(sought))
        for change in changes:
            version = _versions(size).get((change, path))
            if version is not None and version == _version(path):
                exists = os.path.lexists(path)
                if (version or not exists) if change == WROTE else exists:
                    _refuse(path, change)


def check_folder(folder: str) -> None:
    for change, path in _versions(notes.size(notes.DROPPED)):
        if os.path.dirname(path) != folder or change == SET_MODE:
            continue
        if change == REMOVED:
            check(path, REMOVED)
        elif folder != places.START and not os.path.lexists(path):
            notes.said([path])  # the refusal quotes a name that the candidate chose
            check(path, WROTE)


def _refuse(path: str, change: str) -> NoReturn:
    name = path.removeprefix(f"{places.CHECKOUT}/").removeprefix(f"{places.START}/")
    notes.flag(notes.ANSWERED)
    if change == SET_MODE:
        rest = "and modes do not cross. Ask for it in its sandbox, with self.candidate.run and stat or test"
    else:
        rest = (
            "which the grader looks for but did not choose as an output. "
            "If it is one, list it in grader.outputs, or call self.candidate.output(path) first with that very path"
        )
    notes.refuse(f"the candidate {change} {name!a}, {rest}", is_candidates=True)
