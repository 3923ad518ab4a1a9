"""Which files cross. The grader's end.

What the grader writes in the checkout goes to the candidate. So does what it passes by path. A path that is empty
when it is passed is an output, as is one that is declared to be, and only outputs come back.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from graders import archive, places
from graders.sealing import files, notes

Admit = Callable[[str, bytes], "bytes | None"]
MAX_PATH = 4096
ESCAPE = re.compile(rb"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([/nrt]))")


def start() -> str:
    """The folder that the grader starts in."""
    return f"{notes.settings()['scratch']}/start"


def is_shareable(path: str) -> bool:
    """Scratch space alone, and never by way of a link. The logs only if agents may read the candidate's words."""
    if places.is_below(path, places.EVAL_LOGS) and notes.settings()["show"] is not True:
        return False
    is_graders_whole = places.is_below(notes.settings()["scratch"], path)
    return path.startswith(f"{places.SCRATCH}/") and not is_graders_whole and os.path.realpath(path) == path


def _is_graders_choice(word: str, path: str, cwd: str) -> bool:
    """Whether the grader made this path up. A string does not say who made it, so this asks who could have."""
    passed = notes.read(notes.PASSED)
    if _is_among(path, passed):
        return True
    if not _is_among(word, passed):
        # 1. Once the candidate has had its say, the path has to be one that it could not have guessed.
        has_had_say = notes.has(notes.ANSWERED)
        if not places.is_below(path, places.CHECKOUT):
            has_had_say |= any(map(notes.has, (notes.OPENED, notes.KNOWN)))
        is_in_scratch = places.is_below(os.path.dirname(os.path.dirname(path)), notes.settings()["scratch"])
        if has_had_say and (not is_in_scratch or (word[0] != "/" and cwd == start())):
            return False
        # 2. The candidate has not supplied the word, as text or as the name of a file that it submitted.
        if word[0] != "/" and os.path.lexists(path) and os.path.lexists(f"{places.CHECKOUT}/{word}"):
            return places.is_below(path, places.CHECKOUT)
        if any(_mentions(text, word) for text in notes.candidates_texts()):
            return False
    elif word[0] != "/" and cwd == start() and os.path.lexists(path):
        return False  # it was passed as the name of a file somewhere else
    # 3. Nor has it said a name in the path, other than one that the grader had passed first.
    known = (passed + f"{places.CHECKOUT}{start()}/".encode()).replace(b"/", b"\0")
    names = [name for name in path.split("/")[1:] if not _is_among(name, known)]
    said = notes.read(notes.SAID) if names else b""
    return len(said) < notes.MAX_BYTES and not any(_mentions(said, name) for name in names)


def _is_among(entry: str, noted: bytes) -> bool:
    return b"\0%b\0" % entry.encode(errors="surrogatepass") in noted


def _mentions(text: bytes, name: str) -> bool:
    """As a whole word, or if it is long, even in pieces. It may be spelled with JSON's or Python's escapes."""
    sought = name.encode(errors="surrogatepass")
    if b"\\" in text:
        text += b"\0" + ESCAPE.sub(_unescaped, text)
    if len(sought) > 8 and sought in text.replace(b"\0", b""):
        return True
    return sought in text and re.search(rb"(?<![\w.-])%b(?![\w.-])" % re.escape(sought), text) is not None


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if digits := escape[1] or escape[2]:
        return chr(int(digits, 16)).encode(errors="surrogatepass")
    return b"/" if escape[3] == b"/" else b" "


def _is_empty(path: str) -> bool:
    """Whether it holds nothing of the grader's, nor of the seed's."""
    if os.path.isdir(path):
        return not places.is_below(places.CHECKOUT, path) and not any(files.walk(path))
    return all(not status.st_size or _is_replaceable(path) for _, status in files.walk(path))


def _is_replaceable(path: str) -> bool:
    """Whether the candidate made this file, or its agent added it."""
    return files.is_candidates(path) and os.path.relpath(path, places.CHECKOUT) not in notes.load("seed_files")


def declare_output(name: str) -> None:
    """A relative name counts in the checkout, and in the folder in which each program runs."""
    if not is_shareable(os.path.normpath(os.path.join(places.CHECKOUT, name))):
        notes.refuse(f"it asks for {name!a} as an output; name a file or folder in the checkout or a `tempfile` folder")
    notes.add(notes.OUTPUTS, [name])


class Sharing:
    """The files of one of the candidate's processes. `admit` gives what may stand in the view for one of them."""

    def __init__(self, admit: Admit) -> None:
        self._admit = admit
        self._outputs: set[str] = set()
        self._declared: set[str] = set()
        self._denied: set[str] = set()
        self._noted: set[str] = set()

    def offer(self, words: Iterable[str], cwd: str, *, scan: bool) -> tuple[dict[str, Any], list[bytes]]:
        """The part of a request that shares what `words` name, and the contents that go with it."""
        named = {}
        for word in words:
            if 0 < len(word) < MAX_PATH and "\0" not in word:
                path = os.path.normpath(os.path.join(cwd, word))
                if path.startswith(f"{places.SCRATCH}/") and os.path.isdir(os.path.dirname(path)):
                    if is_shareable(path) and _is_graders_choice(word, path, cwd):
                        named[path] = word
                    elif word[0] == "/":
                        self._denied.add(path)
        declared = {
            os.path.normpath(os.path.join(folder, name))
            for name in notes.entries(notes.OUTPUTS)
            for folder in (places.CHECKOUT, cwd)
        }
        chosen = {path for path in named if path != cwd and _is_empty(path)} | (declared - self._declared)
        self._declared |= declared
        self._outputs |= chosen
        notes.add(notes.PASSED, {*named, *named.values()})
        notes.add(notes.CHOSEN, chosen)

        # The grader's Python stays: that is test code, or a copy of a stand-in.
        roots = [*named, places.CHECKOUT] if scan else [*named]
        sent = {path: content for path, content in files.unsent(roots) if not path.endswith(".py")}
        if not (sent or named or chosen):
            return {}, []
        folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in (*named, *chosen)]
        return {"outputs": sorted(chosen), "folders": folders, "files": list(sent)}, list(sent.values())

    def take(self, reply: Any, buffers: list[bytearray]) -> None:
        """Store the outputs that came with a reply, and remember what else the candidate wrote."""
        paths = reply.get("files", ())
        dropped = []
        if others := list(reply.get("named", ()))[: files.MAX_NAMED]:
            chosen = set(notes.entries(notes.CHOSEN))  # another process's outputs may be among them
            dropped = [path for path in others if chosen.isdisjoint(_lineage(path))]
        for path, content in zip(paths, buffers[len(buffers) - len(paths) :]):
            if not self._is_wanted(path) or (kept := self._admit(path, bytes(content))) is None:
                dropped.append(path)
                continue
            notes.flag(notes.ANSWERED)
            notes.add(notes.SAID, [content] if path in self._outputs else [path, content])
            os.makedirs(os.path.dirname(path), exist_ok=True)
            archive.write_synced(path, kept, 0o644, int(time.time()))
        entries = {f"{_version(path)} {path}" for path in dropped if _may_be_sought(path)} - self._noted
        self._noted |= entries
        notes.add(notes.DROPPED, entries)

    def check_not_missed(self, complaint: str, cwd: str) -> None:
        """Refuse to go on if the candidate failed for want of a file that only the grader has."""
        for word in set(re.findall(r"[\w./+=@-]+", complaint[-1000:])):
            path = os.path.normpath(os.path.join(cwd, word))
            stamps = [files.stamp_of(*found) for found in files.walk(path, depth=0)]
            is_unsent = path.startswith(f"{places.SCRATCH}/") and bool(set(stamps) - {files.RECEIVED, files.SENT})
            is_private = path.startswith((f"{places.PRIVATE}/", f"{places.GRADER}/"))  # whether it exists is not told
            if is_unsent or is_private or not self._denied.isdisjoint(_lineage(path)):
                notes.refuse(
                    f"the candidate failed to find {word!a}, which only the grader can see. "
                    "To share a file, pass a path in a `tempfile` folder as an argument",
                    is_candidates=True,
                )

    def _is_wanted(self, path: str) -> bool:
        if not is_shareable(path) or self._outputs.isdisjoint(_lineage(path)):
            return False
        if not os.path.lexists(path) or _is_replaceable(path):
            return True
        # A file that the grader wrote is replaced only if it was declared by its own name, or is a blank to fill in.
        return os.path.isfile(path) and (path in self._declared or (path in self._outputs and _is_empty(path)))


def _lineage(path: str) -> Iterator[str]:
    """A path, and then each folder that it lies in."""
    while path.count("/") > 1:
        yield path
        path = path.rpartition("/")[0]


def _may_be_sought(path: str) -> bool:
    return len(path) < MAX_PATH and path.startswith(f"{places.SCRATCH}/") and not path.startswith(places.EVAL_LOGS)


def _version(path: str) -> str:
    return "".join(f"{status.st_ino}:{status.st_mtime_ns}" for _, status in files.walk(path, depth=0))


@lru_cache(maxsize=1)
def _dropped(_size: int) -> dict[str, str]:
    """Each file that did not come back, with the version that the grader had of it then."""
    found = {}
    for version, _, path in (entry.partition(" ") for entry in notes.entries(notes.DROPPED)):
        found.update(dict.fromkeys(_lineage(path), ""))
        found[path] = version
        if path.startswith(f"{places.CHECKOUT}/"):  # in one process, its relative paths would be the grader's
            found.setdefault(start() + path.removeprefix(places.CHECKOUT), "")
    return found


def check_not_dropped(sought: Any) -> None:
    """Refuse to go on if the grader looks for a file of which the candidate has a later version."""
    if size := notes.size(notes.DROPPED):
        path = os.path.abspath(os.fsdecode(sought))
        version = _dropped(size).get(path)
        if version == _version(path) and (version or not os.path.lexists(path)):
            name = path.removeprefix(f"{places.CHECKOUT}/").removeprefix(f"{start()}/")
            notes.refuse(
                f"the candidate wrote {name!a}, which the grader looks for but did not choose as an output. "
                "If it is one, list it in grader.outputs, or call self.candidate.output(path) first",
                is_candidates=True,
            )


def check_none_dropped_in(folder: Any) -> None:
    inside = os.path.abspath(os.fsdecode(folder))
    for path, version in _dropped(notes.size(notes.DROPPED)).items():
        if not version and os.path.dirname(path) == inside != start() and not os.path.lexists(path):
            notes.add(notes.SAID, [path])  # the refusal quotes a name that the candidate chose
            check_not_dropped(path)
