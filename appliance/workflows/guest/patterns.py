"""Common ways to put steps together."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from appliance.workflows.guest.steps import agent, parallel

Function = Callable[..., Any]
TEXT = {"type": "string"}


def _shape(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _call(function: Function, *offered: Any, **optional: Any) -> Any:
    """Call `function` with as many of `offered` as it needs, and with those of `optional` that it has a default for."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in
        return function(offered[0])
    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        return function(*offered)
    needed = sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    named = {each.name: optional[each.name] for each in parameters[needed:] if each.name in optional}
    return function(*offered[:needed], **named)


def _review_step(label: str, prompt: str, **properties: Any) -> Callable[[], Any]:
    """Return a step whose agent works in a worktree of its own, and so changes nothing."""
    return partial(agent, prompt, label=label, schema=_shape(**properties), isolation="worktree")


def pipeline(items: Iterable[Any], *stages: Function) -> list[Any]:
    """Pass each item through the stages at its own pace. One that a stage turns into None goes no further."""

    def advance(index: int, item: Any) -> Any:
        value = item
        for stage in stages:
            value = _call(stage, value, item, index)
            if value is None:
                break
        return value

    return parallel(partial(advance, index, item) for index, item in enumerate(items))


def verify(item: Any, *, reviewers: int = 2, threshold: float = 0.5, lens: str | list[str] = "") -> dict[str, Any]:
    """Have reviewers try to refute `item`.

    One who fails counts against it, and it never passes with nobody in favour.
    """
    lenses = [lens] if isinstance(lens, str) else list(lens) or [""]
    votes = parallel(
        _review_step(
            f"verify {number + 1}",
            f"Try to refute the following. Say that it holds only if you checked it and could not. "
            f"{lenses[number % len(lenses)]}\n\n{_text(item)}",
            holds={"type": "boolean"},
            reason=TEXT,
        )
        for number in range(reviewers)
    )
    agreed = sum(bool(vote and vote["holds"]) for vote in votes)
    return {"ok": agreed > 0 and agreed / reviewers >= threshold, "agreed": agreed, "votes": votes}


def judge_panel(candidates: Iterable[Any], *, judges: int = 3, rubric: str = "its quality") -> dict[str, Any] | None:
    """Return the candidate with the best mean score, the earliest among equals. None if none was scored."""
    entries = list(candidates)
    score = {"type": "number", "minimum": 0, "maximum": 10}
    marks = parallel(
        _review_step(
            f"judge {index + 1}.{judge + 1}",
            f"Score this from 0 to 10 on {rubric}.\n\n{_text(entry)}",
            score=score,
            reason=TEXT,
        )
        for index, entry in enumerate(entries)
        for judge in range(judges)
    )
    given = [[mark["score"] for mark in marks[at * judges : (at + 1) * judges] if mark] for at in range(len(entries))]
    means = {index: sum(scores) / len(scores) for index, scores in enumerate(given) if scores}
    if not means:
        return None
    best = max(means, key=means.__getitem__)
    return {"winner": entries[best], "index": best, "scores": [means.get(index) for index in range(len(entries))]}


def completeness_check(task: Any, results: Any) -> dict[str, Any]:
    question = "Do these results cover the whole task? List what is missing."
    prompt = f"{question}\n\nTask:\n{_text(task)}\n\nResults:\n{_text(results)}"
    found = _review_step(
        "completeness", prompt, complete={"type": "boolean"}, missing={"type": "array", "items": TEXT}
    )()
    return found or {"complete": False, "missing": [], "errors": ["the check gave no answer"]}


def loop_until_dry(
    round: Function, *, key: Callable[[Any], Hashable] = _text, consecutive_empty: int = 2, max_rounds: int = 50
) -> list[Any]:
    """Call `round(number, found)` until it stops finding anything new."""
    found: dict[Hashable, Any] = {}
    empty = 0
    for number in range(max_rounds):
        before = len(found)
        for item in _call(round, number, list(found.values())) or ():
            found.setdefault(key(item), item)
        empty = 0 if len(found) > before else empty + 1
        if empty >= consecutive_empty:
            break
    return list(found.values())


def retry(
    function: Function, *, attempts: int = 3, until: Callable[[Any], Any] = lambda value: value is not None
) -> Any:
    """Return the first value that satisfies `until`, or else the last."""
    value = None
    for attempt in range(attempts):
        value = _call(function, attempt)
        if until(value):
            break
    return value


def gate(function: Function, validator: Function, *, attempts: int = 3) -> dict[str, Any]:
    """Call `function(feedback, attempt)` until `validator(value)` gives True or `{"ok": True}`. Text is feedback."""
    value = None
    feedback = None
    for attempt in range(attempts):
        value = _call(function, feedback, attempt, feedback=feedback)
        verdict = None if value is None else validator(value)
        if (verdict.get("ok") if isinstance(verdict, dict) else verdict) is True:
            return {"ok": True, "value": value, "attempts": attempt + 1}
        feedback = verdict.get("feedback") if isinstance(verdict, dict) else verdict or None
    return {"ok": False, "value": value, "attempts": attempts, "feedback": feedback}


def recover_missing(jobs: Iterable[Any], worker: Function, *, max_rounds: int = 50) -> dict[str, Any]:
    """Run `worker(job, round)` again for only those that gave None, until two rounds bring nothing."""
    every = list(jobs)
    results: list[Any] = [None] * len(every)
    idle = 0
    for number in range(min(max_rounds, 1000)):
        missing = [index for index, result in enumerate(results) if result is None]
        if not missing or idle == 2:
            break
        answers = parallel(partial(_call, worker, every[index], number) for index in missing)
        for index, answer in zip(missing, answers):
            results[index] = answer
        idle = 0 if any(answer is not None for answer in answers) else idle + 1
    left = [job for job, result in zip(every, results) if result is None]
    return {"complete": not left, "results": results, "missing": left}
