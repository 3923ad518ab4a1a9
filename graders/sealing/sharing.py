"""Which files cross. The grader's end.

The candidate gets what the grader writes in the checkout, and what is at a path that the grader chose. Only outputs
come back: paths that are declared so, and chosen paths that held nothing.

A string does not say who made it, and the grader may have decoded it from an answer. So a path that is passed counts
as chosen only if the candidate cannot have known to name it.
"""

from __future__ import annotations

import json
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn

from graders import archive, places
from graders.sealing import dropped, files, notes, view

MAX_PATH = 4096
SCRATCH_PATH = re.compile(rb'/tmp/[^"\0\n]+')
MENTIONED_PATH = re.compile(r"/(?:tmp|input)/(?<![\w.]/tmp/)(?<![\w.]/input/)[\w./+@-]*\w")


def is_shareable(path: str) -> bool:
    """Return whether a path is in scratch space, by no link.

    The logs count only if agents may read the candidate's output.
    """
    if places.is_below(path, places.EVAL_LOGS) and notes.settings()["show"] is not True:
        return False
    return path.startswith(f"{places.SCRATCH}/") and os.path.realpath(path) == path


def declare(name: str, topic: str) -> None:
    """Declare an input or output.

    A relative name counts in the checkout, and in the folder in which each program runs.
    """
    if not is_shareable(os.path.normpath(os.path.join(places.CHECKOUT, name))):
        notes.refuse(f"it cannot share {name!a}; use a `tempfile` folder, and copy a private file there first")
    notes.add(topic, [name])


def _declared(topic: str, cwd: str) -> set[str]:
    names = notes.entries(topic)
    return {os.path.normpath(os.path.join(folder, name)) for name in names for folder in (places.CHECKOUT, cwd)}


def _paths(words: Iterable[str], cwd: str) -> Iterator[tuple[str, str]]:
    """Yield each word that could name something in scratch space, after the path that it would name."""
    for word in words:
        if 0 < len(word) < MAX_PATH and "\0" not in word:
            path = os.path.normpath(os.path.join(cwd, word))
            if path.startswith(f"{places.SCRATCH}/") and os.path.isdir(os.path.dirname(path)):
                yield path, word


def _is_chosen(word: str, path: str) -> bool:
    # 1. Nothing has come from the candidate yet.
    if not any(map(notes.has, (notes.ANSWERED, notes.KNOWN, notes.OPENED))):
        return True
    # 2. The grader has chosen it before.
    if notes.includes(notes.PASSED, path) or notes.includes(notes.OUTPUTS, path):
        return True
    if notes.includes(notes.BLANKS, word) and _is_blank(path):
        return True
    # 3. It differs only in its numbers from one that the grader chose, as the files of a series of cases do.
    if notes.includes(notes.PASSED, _series(path)) and os.path.basename(word) not in notes.text(notes.SAID):
        return True
    # 4. It has a random name from `tempfile`, which has not crossed in either direction.
    names = [os.path.basename(each) for each in _lineage(path) if notes.includes(notes.TEMPORARY, each)]
    return any(name in word and not _has_crossed(name) for name in names)


def _series(path: str) -> str:
    return re.sub("[0-9]+", "0", path)


def _has_crossed(name: str) -> bool:
    spellings = name, json.dumps(name)[1:-1]
    texts = (notes.text(topic).replace("\0", "") for topic in (notes.TOLD, notes.SAID))
    return notes.is_full(notes.TOLD) or any(each in text for text in texts for each in spellings)


def note_told(message: bytes | memoryview) -> None:
    """Note the scratch paths in a message to the candidate. An array's memory is not searched."""
    if not isinstance(message, memoryview) and b"/tmp/" in message:
        notes.add(notes.TOLD, set(SCRATCH_PATH.findall(message)))


def _is_blank(path: str) -> bool:
    """Return whether a path holds nothing of the grader's, nor of the seed's."""
    if os.path.isdir(path):
        return path != places.CHECKOUT and not any(files.walk(path))
    is_added = files.is_candidates(path) and os.path.relpath(path, places.CHECKOUT) not in notes.load("seed_files")
    return is_added or not any(status.st_size for _, status in files.walk(path))


def _lineage(path: str) -> Iterator[str]:
    """Yield a path, and then each folder that it lies in."""
    while path.count("/") > 1:
        yield path
        path = path.rpartition("/")[0]


class Sharing:
    """The files of one of the candidate's processes."""

    def __init__(self) -> None:
        self._outputs: set[str] = set()
        self._declared: set[str] = set()
        self._denied: set[str] = set()

    def offer(self, words: Iterable[str], cwd: str, *, scan: bool) -> tuple[dict[str, Any], list[bytes]]:
        """Return the part of a request that shares what `words` name, and the contents that go with it."""
        named = dict(_paths(words, cwd))
        chosen = {path: word for path, word in named.items() if is_shareable(path) and _is_chosen(word, path)}
        blanks = {path: word for path, word in chosen.items() if path != cwd and _is_blank(path)}
        notes.add(notes.PASSED, {*chosen, *map(_series, chosen)})
        notes.add(notes.BLANKS, {*blanks, *blanks.values()})
        is_own_cwd = cwd == places.START or cwd in chosen or notes.includes(notes.INPUTS, cwd)
        base = cwd if is_own_cwd else places.CHECKOUT
        declared = _declared(notes.OUTPUTS, base) - self._declared
        self._declared |= declared
        self._outputs |= {*blanks, *declared}

        inputs = [*chosen, *_declared(notes.INPUTS, base)]
        # The grader's Python stays: that is test code, or a copy of a stand-in.
        unsent = files.unsent([*inputs, places.CHECKOUT] if scan else inputs)
        sent = {path: content for path, content in unsent if not path.endswith(".py")}
        for path in named.keys() - chosen.keys() - self._outputs:
            # What the candidate itself has said is only a string. Anything else it may need, and would not find.
            if files.has_unsent(path) and named[path] not in notes.text(notes.SAID):
                _refuse_missing(named[path])
            if named[path].startswith("/"):
                self._denied.add(path)
        if not (sent or inputs or declared):
            return {}, []
        folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in (*inputs, *declared)]
        paths = {"inputs": inputs, "outputs": [*blanks, *declared], "folders": folders, "files": list(sent)}
        return paths, list(sent.values())

    def check_mentions(self, texts: Iterable[str]) -> None:
        """Refuse to give the candidate the name of what it would find missing, in whatever text that stands."""
        for word in set(MENTIONED_PATH.findall("\0".join(texts))):
            path = os.path.normpath(word[:MAX_PATH])
            is_shared = places.is_below(path, places.CHECKOUT) or not self._outputs.isdisjoint(_lineage(path))
            is_unsent = path.startswith(f"{places.SCRATCH}/") and not is_shared and files.has_unsent(path)
            if (is_unsent or _is_private(path)) and word not in notes.text(notes.SAID):
                _refuse_missing(word)

    def take(self, reply: Any, buffers: list[bytearray]) -> None:
        """Store the outputs that came with a reply, and remember what else the candidate wrote."""
        if "files" not in reply:
            return
        paths = reply["files"]
        modes = reply.get("modes", {})
        for path in sorted((path for path, mode in modes.items() if not mode), reverse=True):
            self._remove(path[:MAX_PATH])
        for path in reply.get("named", ())[: files.MAX_NAMED]:
            # Another process's outputs may be among them.
            if not any(notes.includes(notes.BLANKS, each) for each in _lineage(path[:MAX_PATH])):
                dropped.note(path[:MAX_PATH])
        for path, content in zip(paths, buffers[len(buffers) - len(paths) :]):
            if self._is_wanted(path) and (kept := view.admit(path, bytes(content))) is not None:
                notes.said([content] if path in self._outputs else [path, content])
                os.makedirs(os.path.dirname(path), exist_ok=True)
                archive.write_synced(path, kept, 0o644, int(time.time()))
            else:
                dropped.note(path[:MAX_PATH])
        for path, mode in islice(((path, mode) for path, mode in modes.items() if mode), files.MAX_NAMED):
            self._take_mode(path[:MAX_PATH], mode)

    def _is_in_output(self, path: str) -> bool:
        return is_shareable(path) and not self._outputs.isdisjoint(_lineage(path))

    def _remove(self, path: str) -> None:
        with suppress(OSError):
            if self._is_wanted(path):
                os.unlink(path)
            elif self._is_in_output(path):
                os.rmdir(path)
            if self._is_in_output(path):
                notes.flag(notes.ANSWERED)
        if os.path.lexists(path):
            dropped.note(path, dropped.REMOVED)

    def _take_mode(self, path: str, mode: int) -> None:
        """Only a new folder comes back. The view has no links, and nothing in it can be run."""
        is_new = not os.path.lexists(path)
        if is_new and stat.S_ISDIR(mode) and self._is_in_output(path) and view.admit(path, b"") is not None:
            notes.said([path])
            os.makedirs(path, exist_ok=True)
        if not os.path.lexists(path) or stat.S_ISLNK(mode):
            if not any(notes.includes(notes.BLANKS, each) for each in _lineage(path)) or self._is_in_output(path):
                dropped.note(path)
        elif os.lstat(path).st_mode != mode:
            dropped.note(path, dropped.SET_MODE)

    def _is_wanted(self, path: str) -> bool:
        if not self._is_in_output(path) or os.path.isdir(path):
            return False
        # A file that the grader wrote is replaced only if it was declared by its own name, or is a blank to fill in.
        if path in self._declared or not os.path.lexists(path):
            return True
        return _is_blank(path) and (path in self._outputs or files.is_candidates(path))

    def check_not_missed(self, complaint: str, cwd: str) -> None:
        """Refuse to go on if the candidate failed for want of a file that only the grader has."""
        for word in set(re.findall(r"[\w./+=@-]+", complaint[-1000:])):
            path = os.path.normpath(os.path.join(cwd, word))
            is_unsent = path.startswith(f"{places.SCRATCH}/") and os.path.isfile(path) and files.has_unsent(path)
            if is_unsent or _is_private(path) or not self._denied.isdisjoint(_lineage(path)):
                _refuse_missing(word)


def _is_private(path: str) -> bool:
    """Whether it exists is not told."""
    return places.is_below(path, places.PRIVATE) or places.is_below(path, places.GRADER)


def _refuse_missing(word: str) -> NoReturn:
    notes.refuse(
        f"the candidate cannot reach {word!a}, which only the grader can see. "
        "To share a file in /tmp, pass self.candidate.input(path) or self.candidate.output(path). "
        "Copy a private file to a `tempfile` folder first",
        is_candidates=True,
    )
