"""Reads what a grader reported, and decides what its agent may be told. Pure."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sandbox.spec import Outcome

MAX_FEEDBACK = 16_000
MAX_DETAIL = 64_000


class Part(BaseModel):
    value: float | None
    explanation: str


class Report(BaseModel):
    score: float | None = None
    parts: dict[str, Part] = {}
    public: bool = True
    feedback: str = ""
    metadata: str = "{}"
    error: str | None = None
    from_candidate: bool = False
    unsealable: str | None = None
    logs: dict[str, str] = {}


@dataclass(frozen=True)
class Result:
    score: float | None
    feedback: str
    """For the agent."""
    problem: Literal["failed", "grader_error", "timeout"] | None = None
    """`failed` is the submission's doing. The other two are not counted as real attempts."""
    private: dict[str, Any] = field(default_factory=dict)
    """For the operator alone."""
    logs: dict[str, bytes] = field(default_factory=dict)
    """Those named `eval_logs/...` are for the agent too."""


def interpret(grader: Outcome, stdout: bytes, candidate: Outcome | None, *, hidden: bool) -> Result:
    """`candidate` is how its sandbox ended, if it did before the grader's."""
    if candidate and candidate.cause != "exit":
        return Result(None, f"the candidate {candidate}", "timeout" if candidate.cause == "time" else "failed")
    if grader.cause == "time":
        return Result(None, "grading ran out of time", "timeout")
    try:
        report = Report.model_validate_json(stdout if grader.succeeded else b"")
    except ValidationError:
        return Result(None, f"the grader {grader} and gave no score", "grader_error")
    logs = {f"eval_logs/{name[:200]}": text.encode() for name, text in report.logs.items()}
    if report.unsealable:
        remedy = "Or set `grader.separation: shared`, if the policy allows it."
        return Result(None, f"this grader cannot work sealed: {report.unsealable}. {remedy}", "grader_error")
    if report.error:
        # The grader's own exception may quote its secrets, or a value that the candidate made from them.
        told = report.error.partition(":")[0] if hidden and not report.from_candidate else report.error
        blame, problem = ("the candidate", "failed") if report.from_candidate else ("the grader", "grader_error")
        return Result(None, f"{blame} raised {told}", problem, {"error": report.error}, logs)  # type: ignore[arg-type]

    lines = [
        f"{name}: {part.explanation or part.value}"
        for name, part in report.parts.items()
        if part.explanation or len(report.parts) > 1
    ]
    feedback = "\n".join([report.feedback, *lines * report.public]).strip()[:MAX_FEEDBACK]
    private = (
        report.model_dump(include={"parts", "metadata"})
        if len(stdout) - sum(map(len, logs.values())) < MAX_DETAIL
        else {}
    )
    if report.score is not None and not math.isfinite(report.score):
        return Result(
            None,
            f"the score is {report.score}, which is not a finite number\n{feedback}".strip(),
            "failed",
            private,
            logs,
        )
    return Result(report.score, feedback, "failed" if report.score is None else None, private, logs)
