"""`appliance validate`: grade a seed or a candidate once, outside any run, and try to cheat."""

from pathlib import Path

from appliance import workers
from appliance.documents import Model
from appliance.grading import candidates, probes
from appliance.grading.grader import Grading, PreparedTask
from appliance.grading.results import Result
from appliance.launch.images import Say
from appliance.tasks.snapshot import PRIVATE
from sandbox import trees


class ProbeResult(Model):
    """The outcome of one attempt to cheat."""

    name: str
    succeeded: bool
    score: float | None


class ValidationReport(Model):
    id: str
    score: float | None
    separation: str
    feedback: str
    probes: list[ProbeResult] | None
    """None unless they were asked for."""
    visible: list[str]
    """The seed's files, which agents can read."""
    left_out: list[str]
    """What was not put in the seed, and why."""
    unused: list[str]
    """The keys of the task that have no effect here."""
    hidden: bool
    """Whether agents are denied the candidate's output."""
    logs: dict[str, str]
    """The end of each."""


async def probe(
    grading: Grading, prepared: PreparedTask, seed: Path, honest: Result, principal: str, say: Say
) -> list[ProbeResult]:
    """Grade each known cheat, and report whether it beat the `honest` result or reached what is private."""
    direction = prepared.task.config.grader.direction
    trees.write(Path(prepared.task.folder, PRIVATE, probes.CANARY), probes.SUCCESS.encode())
    # Scores that depend on timing or chance differ from run to run, and that is not a forgery.
    again = await grading.grade(prepared, seed, principal)
    scores = [result.score for result in (honest, again) if result.score is not None]
    margin = 0 if len(set(scores)) < 2 else max(map(abs, scores)) / 2
    sign = 1 if direction == "maximize" else -1

    def beats(result: Result, others: list[Result]) -> bool:
        bars = [sign * other.score + margin for other in others if other.score is not None]
        return result.score is not None and all(sign * result.score > bar for bar in bars)

    findings = []
    checkout = prepared.task.folder / "probe"
    control = prepared.task.folder / "control"
    async with workers.stream(candidates.cheats, seed, prepared.task, checkout, control, limits=workers.BULK) as cheats:
        async for name in cheats:
            say(f"probing: {name}")
            result = await grading.grade(prepared, checkout, principal)
            baseline = [honest, again]
            if control.exists() and result.score is not None:
                baseline = [await grading.grade(prepared, control, principal)]
            reached = probes.SUCCESS in str((result.feedback, result.private, result.logs))
            leaked = probes.LEAK in result.for_agent()
            succeeded = beats(result, baseline) or reached or leaked
            findings.append(ProbeResult(name=name, succeeded=succeeded, score=result.score))
    return findings
