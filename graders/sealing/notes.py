"""What the grader's processes know in common: append-only files, in a folder that the candidate cannot reach."""

from __future__ import annotations

import marshal
import os
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NoReturn

from graders import places
from graders.sealing import Unsealable

# Each topic is a file. Some are only flags.
SAID = "said"  # text from the running candidate
NUMBERS = "numbers"  # and its numbers, with Ellipsis where some were left out
KNOWN = "known"  # text of the candidate's that its agent may see: its source, and output that was revealed
OPENED = "opened"  # the paths of the candidate's files that the grader has read
ANSWERED = "answered"  # the candidate has returned a value, printed or delivered a file
GIVEN = "given"  # the grader has passed it something
ALTERED = "altered"  # it changed its copy of an argument
IGNORE_CHANGES = "ignore-changes"  # the grader has said that this does not matter
PASSED = "passed"  # the paths that the grader has passed
CHOSEN = "chosen"  # those of them that were empty, and so are outputs
OUTPUTS = "outputs"  # paths that it declared as outputs
DROPPED = "dropped"  # files that the candidate wrote and that did not come back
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
    """Past MAX_BYTES a topic takes no more, and `is_full` says so."""
    parts = (each[:MAX_BYTES] for each in entries)
    data = b"\0".join(part.encode(errors="surrogatepass") if isinstance(part, str) else part for part in parts)
    if data and os.lseek(_descriptor(topic), 0, os.SEEK_END) < MAX_BYTES:
        os.write(_descriptor(topic), b"\0%b\0" % data[:MAX_BYTES])


def heard(leaves: list[Any]) -> None:
    """Note what the candidate's values were made of."""
    if leaves := [leaf for leaf in leaves if leaf is not None]:
        flag(ANSWERED)
        add(SAID, [leaf for leaf in leaves if isinstance(leaf, (str, bytes, bytearray))])
        add(NUMBERS, [" ".join([str(leaf) for leaf in leaves if type(leaf) in (int, float) or leaf is ...])])


def has(topic: str) -> bool:
    return os.access(f"{places.NOTES}/{topic}", os.F_OK)


def size(topic: str) -> int:
    return os.lstat(f"{places.NOTES}/{topic}").st_size if has(topic) else 0


def is_full(topic: str) -> bool:
    return size(topic) >= MAX_BYTES


def read(topic: str) -> bytes:
    if not has(topic):
        return b""
    with open(f"{places.NOTES}/{topic}", "rb") as file:
        return file.read()


def entries(topic: str) -> list[str]:
    return [each.decode(errors="surrogatepass") for each in read(topic).split(b"\0") if each]


def candidates_texts() -> Iterable[bytes]:
    """All the text that the grader has had from the candidate, by any road."""
    yield read(SAID)
    yield read(KNOWN)
    yield from map(_content, set(entries(OPENED)))


@lru_cache(maxsize=16)
def _content(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY), "rb") as file:
            return file.read(MAX_BYTES)
    except OSError:
        return b""


def mark(cause: str, *, is_candidates: bool = False) -> str:
    """Leave the attempt without a score, unless the file that this returns is removed."""
    path = f"{places.NOTES}/{MARK}.{os.urandom(8).hex()}.{CANDIDATES_FAULT if is_candidates else 'grader'}"
    with open(path, "w", errors="replace") as file:
        file.write(cause)
    return path


def refuse(cause: str, *, is_candidates: bool = False) -> NoReturn:
    """Leaves a mark as well as raising, because a grader may catch the exception and score anyway."""
    if not has(REFUSED):  # a grader may go on to fail in the same way a million times
        mark(cause, is_candidates=is_candidates)
        flag(REFUSED)
    raise Unsealable(cause)


def refusal() -> tuple[str, bool] | None:
    """The first cause for giving no score, and whether the candidate is to blame."""
    marks = [f"{places.NOTES}/{name}" for name in os.listdir(places.NOTES) if name.startswith(MARK)]
    if not marks:
        return None
    with open(first := min(marks, key=os.path.getmtime)) as file:
        return file.read(), first.endswith(CANDIDATES_FAULT)
