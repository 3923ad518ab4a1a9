"""Reads what a grader reported, and decides what its agent may be told. Pure."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sandbox.spec import Outcome

MAX_FEEDBACK = 16_000
MAX_DETAIL = 64_000
WITHHELD = "withheld"
"""The name of a log that an attempt has if its agent may not read the candidate's. It holds the uncut feedback."""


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
    withheld: bool = False
    original: str = ""
    altered: bool = False


@dataclass(frozen=True)
class Result:
    score: float | None
    feedback: str
    """The text that the agent is given."""
    problem: Literal["failed", "grader_error", "timeout"] | None = None
    """`failed` is the submission's doing. The other two are not counted as real attempts."""
    private: dict[str, Any] = field(default_factory=dict)
    """Details for the operator alone."""
    logs: dict[str, bytes] = field(default_factory=dict)
    """Logs by name. The agent may read those named `eval_logs/...`."""
    altered: bool = False
    """Whether the candidate changed its copy of an argument, which the grader did not see."""

    def for_agent(self) -> str:
        """Return all the text that the agent can read."""
        logs = {
            name: log
            for name, log in self.logs.items()
            if name.startswith("eval_logs/") or (name == "candidate" and WITHHELD not in self.logs)
        }
        return f"{self.feedback}\n{logs}"


def interpret(grader: Outcome, stdout: bytes, candidate: Outcome | None, *, hidden: bool, may_hide: bool) -> Result:
    """Turn a grader's outcome and report into a result. `candidate` is its outcome, if it ended before the grader.

    `may_hide` is whether the candidate's log is withheld if the grader passed it something, or cannot say.
    """
    report = None
    with suppress(ValidationError):
        report = Report.model_validate_json(stdout if grader.succeeded else b"")
    withheld = hidden or (report.withheld if report else may_hide)
    if candidate and candidate.cause != "exit":
        result = Result(None, f"the candidate {candidate}", "timeout" if candidate.cause == "time" else "failed")
    elif grader.cause == "time":
        result = Result(None, "grading ran out of time", "timeout")
    elif report is None:
        result = Result(None, f"the grader {grader} and gave no score", "grader_error")
    else:
        result = replace(_read(report, len(stdout), hidden=withheld), altered=report.altered)
    if not withheld:
        return result
    return replace(result, logs=result.logs | {WITHHELD: (report.original if report else "").encode()})


def reconcile(without_changes: Result, with_changes: Result) -> Result:
    """Return the result for a candidate that changed its arguments, given what it scores if those changes come back."""
    if without_changes.score == with_changes.score:
        return without_changes
    cause = (
        "the candidate changed an argument or a value that one holds, and the score depends on whether the "
        "grader sees that. The candidate should work on a copy. If it is meant to work in place, the grader "
        "has to pass self.candidate.output(value); if it does not matter, call self.candidate.ignore_changes()"
    )
    return replace(without_changes, score=None, feedback=cause, problem="failed")


def _read(report: Report, size: int, *, hidden: bool) -> Result:
    logs = {f"eval_logs/{name[:200]}": text.encode() for name, text in report.logs.items()}
    if report.unsealable and report.from_candidate:
        return Result(None, f"no score under sealed grading: {report.unsealable}.", "failed")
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
    if not report.public:
        lines = []
    feedback = "\n".join([report.feedback, *lines]).strip()[:MAX_FEEDBACK]
    private = (
        report.model_dump(include={"parts", "metadata"}) if size - sum(map(len, logs.values())) < MAX_DETAIL else {}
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
