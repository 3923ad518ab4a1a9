"""Scores how many times faster than a reference a submission is, by the grader's own clock.

args:
  function   `file.py:name` in the submission
  reference  a Python file in eval/ (reference.py) with `make_input(rng)` and `solve(input)`
  rounds     how many fresh inputs to time (7); the score is from the totals
  tolerance  for numbers in the answers (1e-9)

The time includes carrying the input and the answer between sandboxes, so make one call take well
over a millisecond.
"""

from __future__ import annotations

import copy
import random
import runpy
import time

from graders.cases import agrees
from graders.scores import ScoreBundle
from graders.task_grader import TaskGrader


class SpeedGrader(TaskGrader):
    def evaluate(self) -> ScoreBundle:
        reference = runpy.run_path(str(self.read_eval_path(self.args.get("reference", "reference.py"))))
        path, _, name = self.args["function"].partition(":")
        solvers = reference["solve"], getattr(self.candidate.load(path), name)
        self.candidate.ignore_changes()
        totals = [0.0, 0.0]
        # Every input is new and unpredictable, so nothing can be remembered. The first round only warms up.
        for number in range(1 + (1 if self.tune else self.args.get("rounds", 7))):
            problem = reference["make_input"](random.Random())
            answers = []
            for side, solve in enumerate(solvers):
                own = copy.deepcopy(problem)
                started = time.perf_counter()
                answers.append(solve(own))
                if number > 0:
                    totals[side] += time.perf_counter() - started
            if not agrees(answers[1], answers[0], self.args.get("tolerance", 1e-9)):
                return self.fail("an answer differs from the reference's")
        return self.score(totals[0] / totals[1], f"{totals[1]:.3g}s against the reference's {totals[0]:.3g}s")

    def describe_tune(self) -> str:
        return "One timed round only."
