"""What the grader's processes know in common: append-only files, in a folder that the candidate cannot reach."""

from __future__ import annotations

import marshal
import os
from collections.abc import Iterable
from functools import cache
from os import access  # before `source` guards it
from typing import Any, NoReturn

from graders import places
from graders.sealing import Unsealable

# Each topic is a file. Some are only flags.
ANSWERED = "answered"  # something has come from the running candidate
SAID = "said"  # the text in that
KNOWN = "known"  # text of the candidate's that its agent may see: its source, and output that was revealed
OPENED = "opened"  # the candidate's files that the grader has read, and the folders of them that it has listed
GIVEN = "given"  # the grader has passed it something
ALTERED = "altered"  # it changed its copy of an argument
IGNORE_CHANGES = "ignore-changes"  # the grader has said that this does not matter
INPUTS = "inputs"  # the paths that the grader has declared as inputs
OUTPUTS = "outputs"  # and as outputs
PASSED = "passed"  # the paths that it has shared by passing them
BLANKS = "blanks"  # those of them that held nothing, and so are outputs
TEMPORARY = "temporary"  # the paths that `tempfile` has made
TOLD = "told"  # whatever looked like a path in /tmp, in all that was sent to the candidate
DROPPED = "dropped"  # changes that the candidate made to files and that did not come back
ENUMS = "enums"  # the enums whose members arrived as handles
REFUSED = "refused"

MAX_BYTES = 16 << 20
MARK = "mark"
CANDIDATES_FAULT = "candidate"


def save(name: str, value: Any) -> None:
    with open(f"{places.NOTES}/{name}", "wb") as file:
        marshal.dump(value, file)


@cache
def load(name: str) -> Any:
    return marshal.loads(read(name))


def settings() -> dict[str, Any]:
    found: dict[str, Any] = load("settings")
    return found


@cache
def _descriptor(topic: str) -> int:
    return os.open(f"{places.NOTES}/{topic}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def flag(topic: str) -> None:
    _descriptor(topic)


def add(topic: str, entries: Iterable[str | bytes | bytearray]) -> None:
    """Append entries to a topic. Past MAX_BYTES a topic takes no more, and `is_full` says so."""
    parts = (each[:MAX_BYTES] for each in entries)
    data = b"\0".join(part.encode(errors="surrogatepass") if isinstance(part, str) else part for part in parts)
    if data and os.lseek(_descriptor(topic), 0, os.SEEK_END) < MAX_BYTES:
        os.write(_descriptor(topic), b"\0%b\0" % data[:MAX_BYTES])


def said(texts: Iterable[str | bytes | bytearray]) -> None:
    flag(ANSWERED)
    add(SAID, texts)


def has(topic: str) -> bool:
    return access(f"{places.NOTES}/{topic}", os.F_OK)


def size(topic: str) -> int:
    return os.lstat(f"{places.NOTES}/{topic}").st_size if has(topic) else 0


def is_full(topic: str) -> bool:
    return size(topic) >= MAX_BYTES


def read(topic: str) -> bytes:
    if not has(topic):
        return b""
    with open(f"{places.NOTES}/{topic}", "rb") as file:
        return file.read()


def text(topic: str) -> str:
    return read(topic).decode(errors="replace")


def entries(topic: str) -> list[str]:
    return [each for each in text(topic).split("\0") if each]


def includes(topic: str, entry: str) -> bool:
    return b"\0%b\0" % entry.encode(errors="surrogatepass") in read(topic)


def mark(cause: str, *, is_candidates: bool = False) -> str:
    """Leave the attempt without a score, unless the file that this returns is removed."""
    path = f"{places.NOTES}/{MARK}.{os.urandom(8).hex()}.{CANDIDATES_FAULT if is_candidates else 'grader'}"
    with open(path, "w", errors="replace") as file:
        file.write(cause)
    return path


def refuse(cause: str, *, is_candidates: bool = False) -> NoReturn:
    """Raise Unsealable, and leave a mark too, because a grader may catch the exception and score anyway."""
    if not has(REFUSED):  # a grader may go on to fail in the same way a million times
        mark(cause, is_candidates=is_candidates)
        flag(REFUSED)
    raise Unsealable(cause)


def refusal() -> tuple[str, bool] | None:
    """Return the first cause for giving no score, and whether the candidate is to blame."""
    marks = [f"{places.NOTES}/{name}" for name in os.listdir(places.NOTES) if name.startswith(MARK)]
    if not marks:
        return None
    first = min(marks, key=os.path.getmtime)
    with open(first) as file:
        return file.read(), first.endswith(CANDIDATES_FAULT)
