"""What the agent is told. Where there is hidden data, that is the grader's own words and none of the candidate's."""

from __future__ import annotations

import builtins
import json
import os
import re
import sys
from bisect import bisect_left
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any

from graders import places
from graders.sealing import callers, files, notes, records

HIDDEN = "[hidden]"
LETTER = "0-9A-Za-z_\x80-\U0010ffff"
DECIMAL = r"(\d{1,20})(?:\.(\d{1,20}))?(?:e([-+]?\d{1,3}))?"
NUMBER = re.compile(f"{DECIMAL}[a-z]{{0,2}}".encode())  # with a unit, perhaps
# A line break as `repr` writes it, a number with a point or an exponent, or a word.
TOKEN = re.compile(rf"(\\[nrt]|\d+(?:\.\d+)?e[-+]\d[{LETTER}]*|\d+\.\d[{LETTER}]*|[{LETTER}]+)")
SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() or byte == ord("_") else 32 for byte in range(256))
# How values with no text in them are written. They may always be the candidate's.
CONSTANTS = (b"true", b"false", b"none", b"null", b"nan", b"inf", b"\\n", b"\\r", b"\\t")
# Any two texts have small words, numbers and punctuation in common. A few are let through: in a row, and in all.
SHORT = 3
MAX_RUN = 4
MAX_SHARED = 12
MAX_GAP = 40
# Past these, in bytes, whatever is looked for counts as said.
MAX_SEARCHED = 1 << 31
MAX_PARSED = 4 << 20


class Filter:
    """Lets a word through if the grader's code has it and the candidate did not say it.

    `said` is None if the candidate said more than could be kept. The agent is told `score` in any case.
    """

    def __init__(self, own: bytes, said: bytes | None, numbers: bytes, score: float | None = None) -> None:
        self._own = own
        self._vocabulary = set(own.lower().translate(SEPARATORS).split())
        self._has_said_text = said != b""
        self._said = None if said is None else said.lower().replace(b"\0", b"")
        self._numbers = b" ".join((numbers, (said or b"").lower()))
        self._has_all_numbers = b"Ellipsis" not in numbers
        self._score = [] if score is None else [abs(score)]
        self._searched: dict[bytes, bool] = {}
        self._shared = 0

    @cached_property
    def _values(self) -> list[float]:
        return sorted({float(number[0]) for number in re.finditer(DECIMAL.encode(), self._numbers)})

    def _is_own(self, word: bytes) -> bool:
        if word[:1].isdigit():
            return NUMBER.fullmatch(word) is not None or word in self._vocabulary
        return word in self._vocabulary or word in CONSTANTS or not self._has_said_text

    def _was_said(self, word: bytes) -> bool:
        """Anywhere, since the grader may quote a part of what was said, join parts, or round a number."""
        if number := NUMBER.fullmatch(word):
            if len(word) > SHORT and number[2] and _is_rounding(number, self._score):
                return False
            if len(self._numbers) > MAX_PARSED or _is_rounding(number, self._values):
                return True
        if self._said is None or word in CONSTANTS:
            return True
        if word not in self._searched:
            self._searched[word] = len(self._searched) * len(self._said) > MAX_SEARCHED or word in self._said
        return self._searched[word]

    def _is_plain(self, gap: str) -> bool:
        marks = gap.replace("\n", "").replace(" ", "")
        if len(gap) <= MAX_GAP and len(marks) <= MAX_RUN and marks.isprintable():
            return True
        if not self._has_said_text:
            return sum(map(marks.count, "([{")) <= MAX_RUN  # empty containers can spell something too
        return gap.encode() in self._own and gap.strip().encode() not in (self._said or gap.encode())

    def __call__(self, text: str) -> str:
        pieces = TOKEN.split(text.encode(errors="replace").decode())  # gaps, with a token between each two
        run: list[int] = []
        for at in range(1, len(pieces), 2):
            word = pieces[at].encode().lower()
            is_hidden = not self._is_own(word)
            if not is_hidden and self._was_said(word):
                self._shared += 1
                is_short = len(word.replace(b".", b"")) <= SHORT or word in CONSTANTS
                is_hidden = not is_short or self._shared > MAX_SHARED
            elif not is_hidden and (self._has_all_numbers or not word[:1].isdigit()):
                run = []
                continue
            run.append(at)
            if is_hidden or len(run) > MAX_RUN or (run[1:] and not pieces[run[-2]]):
                for each in run[-MAX_RUN - 1 :]:
                    pieces[each] = ""
        for at in range(0, len(pieces), 2):
            is_between_hidden = 0 < at < len(pieces) - 1 and not pieces[at - 1] and not pieces[at + 1]
            if is_between_hidden or not self._is_plain(pieces[at]):
                pieces[at] = "\0"
        marked = "".join(piece or "\0" * (at % 2) for at, piece in enumerate(pieces))
        return re.sub("\0+", HIDDEN, marked)


def _is_rounding(number: re.Match[bytes], values: list[float]) -> bool:
    """Whether one of these sorted values, rounded or cut short, is written so."""
    whole, fraction, exponent = (each.decode() for each in number.groups(b""))
    written = float(f"{whole}.{fraction}e{exponent or 0}")
    step = float(f"1e{int(exponent or 0) - len(fraction)}")
    at = bisect_left(values, written - step / 2)
    return at < len(values) and (values[at] < written + step or values[at] == written)


def _graders_code() -> Iterable[bytes]:
    """The task's Python, and ours, whose messages may be in the feedback too."""
    roots = {places.GRADER, places.PRIVATE, os.path.dirname(places.__file__)}
    if entry := sys.modules.get(callers.own_package()):
        roots.update(getattr(entry, "__path__", ()))
    for root in roots:
        for path, _ in files.walk(root):
            if path.endswith(".py"):
                with open(path, "rb") as file:
                    yield file.read()


def _make_filter(job: dict[str, Any], score: float | None) -> Filter:
    public = json.dumps([job["name"], job["description"], job["args"], dir(builtins)], ensure_ascii=False)
    own = b"\n".join([*_graders_code(), public.encode(errors="replace"), notes.read(notes.KNOWN)])
    said = None if notes.is_full(notes.SAID) else notes.read(notes.SAID)
    return Filter(own, said, notes.read(notes.NUMBERS), score)


def _check_enums() -> None:
    """A member that arrived as a handle is silently not the grader's member of the same name."""
    for name, *members in (entry.split(" ") for entry in notes.entries(notes.ENUMS)):
        for kind in records.named(name):
            if issubclass(kind, Enum) and callers.is_authors(kind) and set(kind.__members__) & set(members):
                notes.mark(
                    f"the candidate's enum {name} cannot be compared with the grader's. Both need the same members "
                    "and, if it has methods, identical files, and the grader has to import it before the call",
                    is_candidates=True,
                )


def review(report: dict[str, Any], job: dict[str, Any]) -> dict[str, Any]:
    """Withdraw a score that sealing has made meaningless, and keep the candidate's words from its agent."""
    # Test inputs may be written in the grader's code, so whatever it has passed counts as hidden.
    withheld = job["hidden"] or (job["show"] is None and notes.has(notes.GIVEN))
    _check_enums()
    altered = notes.has(notes.ALTERED) and not notes.has(notes.IGNORE_CHANGES)
    if refusal := notes.refusal():
        report = {"unsealable": refusal[0], "from_candidate": refusal[1]}
    report |= {"withheld": withheld, "altered": altered}
    if not withheld or not (notes.has(notes.SAID) or notes.has(notes.ANSWERED)):
        return report

    texts = [report.get(key) for key in ("unsealable", "error", "feedback")]
    texts += [f"{name}: {part['explanation']}" for name, part in report.get("parts", {}).items()]
    texts += [f"{name}:\n{text}" for name, text in report.get("logs", {}).items()]
    if not any(texts):
        return report
    clean = _make_filter(job, report.get("score"))
    if refusal:  # its words are ours, but for the names that it quotes
        told = {"unsealable": re.sub(r"""(?<= )['"].*['"]""", lambda name: clean(name[0]), refusal[0])}
    else:
        told = {key: clean(report[key]) for key in ("error", "feedback") if key in report}
    parts = report.get("parts", {})
    shown = {
        "parts": {clean(name): part | {"explanation": clean(part["explanation"])} for name, part in parts.items()},
        "logs": {clean(name): clean(text) for name, text in report.get("logs", {}).items()},
    }
    cleaned = report | told | shown
    return cleaned if cleaned == {**shown, **report} else cleaned | {"original": "\n".join(filter(None, texts))}
