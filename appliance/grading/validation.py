"""`appliance validate`: grade a seed or a candidate once, outside any run, and try to cheat."""

from pathlib import Path
from typing import Any

from appliance import workers
from appliance.grading import candidates, probes
from appliance.grading.grader import Grading, PreparedTask
from appliance.grading.results import Result
from appliance.launch.images import Say
from appliance.tasks.snapshot import PRIVATE
from sandbox import trees


async def probe(
    grading: Grading, bench: PreparedTask, seed: Path, honest: Result, principal: str, say: Say
) -> list[dict[str, Any]]:
    direction = bench.task.config.grader.direction
    trees.write(Path(bench.task.folder, PRIVATE, probes.CANARY), probes.SUCCESS.encode())
    # Scores that depend on timing or chance differ from run to run, and that is not a forgery.
    again = await grading.grade(bench, seed, principal)
    scores = [result.score for result in (honest, again) if result.score is not None]
    margin = 0 if len(set(scores)) < 2 else max(map(abs, scores)) / 2
    sign = 1 if direction == "maximize" else -1

    def beats(result: Result, others: list[Result]) -> bool:
        bars = [sign * other.score + margin for other in others if other.score is not None]
        return result.score is not None and all(sign * result.score > bar for bar in bars)

    findings = []
    checkout = bench.task.folder / "probe"
    control = bench.task.folder / "control"
    async with workers.stream(candidates.cheats, seed, bench.task, checkout, control, limits=workers.BULK) as cheats:
        async for name in cheats:
            say(f"probing: {name}")
            result = await grading.grade(bench, checkout, principal)
            baseline = [honest, again]
            if control.exists() and result.score is not None:
                baseline = [await grading.grade(bench, control, principal)]
            reached = probes.SUCCESS in str((result.feedback, result.private, result.logs))
            leaked = probes.LEAK in result.for_agent()
            succeeded = beats(result, baseline) or reached or leaked
            findings.append({"name": name, "succeeded": succeeded, "score": result.score})
    return findings
