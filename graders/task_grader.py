"""The class that a task's grader extends. Its names are CORAL's, so CORAL's graders run unchanged."""

from __future__ import annotations

import json
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graders import places
from graders.candidate import Candidate
from graders.scores import Score, ScoreBundle, Task

if TYPE_CHECKING:
    from subprocess import CompletedProcess


@dataclass
class GraderConfig:
    args: dict[str, Any] = field(default_factory=dict)
    timeout: float = 300
    direction: str = "maximize"


class TaskGrader(ABC):
    codebase_path = places.CHECKOUT
    """The submission. When grading is sealed, its Python files are stand-ins."""
    private_dir = places.PRIVATE
    budget_class = "real"
    candidate: Candidate
    _stays_in_the_grader = True

    def __init__(self, config: GraderConfig) -> None:
        self.config = config
        self.tasks: list[Task] = []

    @abstractmethod
    def evaluate(self) -> float | ScoreBundle: ...

    def describe_tune(self) -> str:
        """Override this to tell agents what is cheaper about `coral eval --tune`."""
        return "Graded as usual, but not counted towards plateaus or the run's end."

    @property
    def args(self) -> dict[str, Any]:
        return self.config.args

    @property
    def timeout(self) -> float | None:
        return self.config.timeout or None

    @property
    def tune(self) -> bool:
        return self.budget_class == "tune"

    @property
    def eval_logs_dir(self) -> Path:
        """Return the folder for logs, which are kept with the attempt and shown to its agent like feedback."""
        Path(places.EVAL_LOGS).mkdir(exist_ok=True)
        return Path(places.EVAL_LOGS)

    def eval_logs_worktree_path(self, abs_path: Path) -> Path:
        path = Path(abs_path)
        return path.relative_to(places.SCRATCH) if path.is_relative_to(places.EVAL_LOGS) else path

    def read_eval_path(self, relative_path: str) -> Path:
        return Path(self.private_dir, "eval", relative_path)

    def read_eval(self, relative_path: str) -> str:
        return self.read_eval_path(relative_path).read_text("utf-8-sig")

    def score(
        self,
        value: float | None,
        explanation: str = "",
        feedback: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> ScoreBundle:
        return ScoreBundle({"eval": Score(value, "eval", explanation or None)}, value, True, feedback, metadata or {})

    bundle = score

    def fail(self, explanation: str = "", feedback: str | None = None) -> ScoreBundle:
        return self.score(None, explanation, feedback)

    def get_python_command(self) -> list[str]:
        return [sys.executable]

    def run_program(self, filename: str, *cmd_args: str) -> CompletedProcess[str]:
        """Run one of the submission's Python files as a script."""
        path = Path(self.codebase_path, filename)
        if not path.is_file():
            raise FileNotFoundError(f"the submission has no {filename}")
        return self._python(str(path), *cmd_args, cwd=self.codebase_path, timeout=self.timeout)

    def run_script(self, script: str, *, timeout: float = 300) -> CompletedProcess[str]:
        """Run the grader's own code in a child Python."""
        return self._python("-c", script, timeout=timeout)

    def run_script_json(self, script: str, *, timeout: float = 300) -> Any:
        """Return the script's whole output as JSON, or else the last line of it that is a JSON object."""
        done = self.run_script(script, timeout=timeout)
        if done.returncode:
            raise RuntimeError(done.stderr.strip()[-2000:])
        objects = (line for line in reversed(done.stdout.splitlines()) if line.lstrip().startswith("{"))
        for text in (done.stdout, *objects):
            try:
                return json.loads(text)
            except ValueError:
                continue
        raise RuntimeError(f"the script printed no JSON\nstdout: {done.stdout[-500:]}\nstderr: {done.stderr[-500:]}")

    def _python(self, *arguments: str, **options: Any) -> CompletedProcess[str]:
        import subprocess

        return subprocess.run([*self.get_python_command(), *arguments], capture_output=True, text=True, **options)
