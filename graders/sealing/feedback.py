"""What the agent is told. Where there is hidden data, that is the grader's own wording, with the blanks hidden."""

from __future__ import annotations

import builtins
import os
import re
import string
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from graders import places
from graders.sealing import callers, files, notes

HIDDEN = "[hidden]"
# In source code, a phrase ends at a quote, a line break or a placeholder.
PHRASE_END = re.compile(r"""["'{}\n\0]|\\[nt]|%[-.\d]*[sdrfg]""")
WORD = re.compile(r"[^\W\d]{2}")
NOT_WITHIN_A_WORD = r"(?!(?<=[^\W\d])[^\W\d])"
# A blank that may be shown has a little punctuation, and up to two numbers.
MARKS = rf"[{re.escape(string.punctuation)} \n]{{0,4}}"
NUMBER = r"(\d{1,20}(?:\.\d{1,20})?)(?:ms|s|x)?"
SMALL_BLANK = re.compile(rf"{MARKS}(?:{NUMBER}(?:(?:[ /,:]{{1,3}}| of ){NUMBER})?{MARKS})?")
NOT_SIGNIFICANT = re.compile(r"^0\.0{0,4}|\.")
MAX_DIGITS = 3
MAX_NUMBERS = 12


class Redactor:
    """Shows the phrases that are written in `code` and that the candidate did not say. What lies between is a blank."""

    def __init__(self, code: str, said: str, score: float | None) -> None:
        self._phrases = {phrase.strip() for phrase in PHRASE_END.split(code) if WORD.search(phrase)}
        self._said = said.replace("\0", "").lower()
        self._score = score
        self._numbers_shown = 0

    def __call__(self, text: str) -> str:
        own = [phrase for phrase in self._phrases if phrase in text and phrase.lower() not in self._said]
        choices = "|".join(map(re.escape, sorted(own, key=len, reverse=True))) or "(?!)"
        pieces = re.split(rf"( ?{NOT_WITHIN_A_WORD}(?:{choices}){NOT_WITHIN_A_WORD} ?)", text)
        pieces[::2] = [blank if self._may_show(blank) else HIDDEN for blank in pieces[::2]]
        return "".join(pieces)

    def _may_show(self, blank: str) -> bool:
        if not (match := SMALL_BLANK.fullmatch(blank)):
            return False
        numbers = [number for number in match.groups() if number and not self._is_score(number)]
        self._numbers_shown += len(numbers)
        is_allowed = self._numbers_shown <= MAX_NUMBERS
        return all(is_allowed and len(NOT_SIGNIFICANT.sub("", number)) <= MAX_DIGITS for number in numbers)

    def _is_score(self, number: str) -> bool:
        decimals = len(number.partition(".")[2])
        return self._score is not None and number == f"{abs(self._score):.{decimals}f}"


def _graders_code() -> Iterator[str]:
    """Yield the task's Python, and ours, whose messages may be in the feedback too."""
    roots = {places.GRADER, places.PRIVATE, os.path.dirname(places.__file__)}
    roots.update(getattr(sys.modules.get(callers.own_package()), "__path__", ()))
    for root in roots:
        for path, _ in files.walk(root):
            if path.endswith(".py"):
                with open(path, errors="replace") as file:
                    yield file.read()


def _texts(report: dict[str, Any]) -> Iterable[str]:
    yield from (report[key] for key in ("unsealable", "error", "feedback") if report.get(key))
    yield from (f"{name}: {part['explanation']}" for name, part in report.get("parts", {}).items())
    yield from (f"{name}:\n{text}" for name, text in report.get("logs", {}).items())


def review(report: dict[str, Any], job: dict[str, Any]) -> dict[str, Any]:
    """Withdraw a score that sealing has made meaningless, and keep the candidate's words from its agent."""
    if refusal := notes.refusal():
        report = {"unsealable": refusal[0], "from_candidate": refusal[1]}
    # Test inputs may be written in the grader's code, so whatever it has passed counts as hidden.
    withheld = job["hidden"] or (job["show"] is None and notes.has(notes.GIVEN))
    report |= {"withheld": withheld, "altered": notes.has(notes.ALTERED) and not notes.has(notes.IGNORE_CHANGES)}
    if not withheld or not notes.has(notes.ANSWERED):
        return report

    code = "\n".join([*_graders_code(), *dir(builtins), notes.text(notes.KNOWN)])
    clean = Redactor("" if notes.is_full(notes.SAID) else code, notes.text(notes.SAID), report.get("score"))
    told: dict[str, Any] = {}
    if "feedback" in report:
        told["feedback"] = clean(report["feedback"])
    if "error" in report:
        told["error"] = ": ".join(map(clean, report["error"].split(": ", 1)))
    if refusal:  # its words are ours, but for the names that it quotes
        told["unsealable"] = re.sub(r"""(?<= )['"].*['"]""", lambda name: clean(name[0]), refusal[0])
    if parts := report.get("parts"):
        told["parts"] = {
            clean(name): part | {"explanation": clean(part["explanation"])} for name, part in parts.items()
        }
    if logs := report.get("logs"):
        told["logs"] = {clean(name): clean(text) for name, text in logs.items()}
    return report if report | told == report else report | told | {"original": "\n".join(_texts(report))}
