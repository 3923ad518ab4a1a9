"""Scores the fraction of hidden test cases that a submission passes.

args:
  cases      a JSON file in eval/ (cases.json): a list of {"input": ..., "expected": ...}
  function   `file.py:name`, called with `input` as its one argument, or with `args` as several; or
  command    a program that gets `input` on stdin and must print `expected`, word for word
  build      a command to run once before that
  tolerance  for numbers (1e-9), relative and absolute
  seconds    for each run of `command` (10)
"""

from __future__ import annotations

import json
import math
import subprocess
from collections.abc import Callable
from typing import Any

from graders.command import words
from graders.scores import ScoreBundle
from graders.task_grader import TaskGrader


def agrees(found: Any, expected: Any, tolerance: float) -> bool:
    if type(found).__module__ == "numpy":
        found = found.tolist()
    if type(expected).__module__ == "numpy":
        expected = expected.tolist()
    if isinstance(expected, (list, tuple)):
        return (
            isinstance(found, (list, tuple))
            and len(found) == len(expected)
            and all(agrees(a, b, tolerance) for a, b in zip(found, expected))
        )
    if isinstance(expected, dict):
        return (
            isinstance(found, dict)
            and found.keys() == expected.keys()
            and all(agrees(found[key], expected[key], tolerance) for key in expected)
        )
    if {type(found), type(expected)} in ({float}, {int, float}):
        return abs(found) < 1e308 and math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance)
    return type(found) is type(expected) and bool(found == expected)


class CasesGrader(TaskGrader):
    def evaluate(self) -> ScoreBundle:
        cases = json.loads(self.read_eval(self.args.get("cases", "cases.json")))
        if self.tune:
            cases = cases[::10]
        if "build" in self.args and (built := self.candidate.run(words(self.args["build"]), reveal=True)).returncode:
            return self.fail(f"the build failed\n{built.stderr[-2000:]}")
        passes = self._by_function() if "function" in self.args else self._by_command
        passed = sum(map(passes, cases))
        return self.score(passed / len(cases), f"{passed} of {len(cases)} cases pass")

    def describe_tune(self) -> str:
        return "Every tenth case only."

    def _by_function(self) -> Callable[[dict[str, Any]], bool]:
        path, _, name = self.args["function"].partition(":")
        function = getattr(self.candidate.load(path), name)
        self.candidate.ignore_changes()

        def passes(case: dict[str, Any]) -> bool:
            arguments = case["args"] if "args" in case else [case["input"]]
            expected = case["expected"]
            try:
                found = function(*arguments)
            except Exception:
                return False
            return agrees(found, expected, self.args.get("tolerance", 1e-9))

        return passes

    def _by_command(self, case: dict[str, Any]) -> bool:
        try:
            done = self.candidate.run(
                words(self.args["command"]), input=str(case["input"]), timeout=self.args.get("seconds", 10)
            )
        except subprocess.TimeoutExpired:
            return False
        return done.returncode == 0 and done.stdout.split() == str(case["expected"]).split()
