"""Scores a submission by running a command in its sandbox.

args:
  command  what to run, as a list or as one line for `sh -c`
  check    a Python file in eval/ that reads the command's output on stdin and prints the score.
           Without it the score is 1 for exit code 0, which is only the candidate's own word.
"""

from __future__ import annotations

import subprocess
from collections.abc import Sequence

from graders.scores import ScoreBundle
from graders.task_grader import TaskGrader


def words(command: str | Sequence[object]) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))


class CommandGrader(TaskGrader):
    def evaluate(self) -> ScoreBundle:
        done = self.candidate.run(words(self.args["command"]))
        if done.returncode:
            return self.fail(f"the command exited with {done.returncode}\n{done.stderr[-2000:]}".strip())
        if "check" not in self.args:
            return self.score(1.0, "the command succeeded")
        check = [*self.get_python_command(), str(self.read_eval_path(self.args["check"]))]
        verdict = subprocess.run(check, input=done.stdout, capture_output=True, text=True, cwd=self.codebase_path)
        if verdict.returncode:
            return self.fail(f"the check rejected the output: {verdict.stderr.strip().splitlines()[-1:]}")
        *explanation, score = verdict.stdout.strip().splitlines()
        return self.score(float(score), "\n".join(explanation))
