"""`appliance validate`: grade a seed or a candidate once, outside any run, and try to cheat."""

from appliance import workers
import asyncio
from pathlib import Path
from typing import Any

from appliance.grading import candidates, probes
from appliance.grading.grader import Bench, Grading
from appliance.grading.results import Result
from appliance.launch.images import Say
from appliance.tasks import editable
from appliance.tasks.snapshot import PRIVATE
from graders import archive
from graders.archive import Entry
from sandbox import trees


async def probe(
    grading: Grading, bench: Bench, seed: Path, honest: Result, principal: str, say: Say
) -> list[dict[str, Any]]:
    direction = bench.task.config.grader.direction
    trees.write(Path(bench.task.folder, PRIVATE, probes.CANARY), probes.SUCCESS.encode())
    # Scores that depend on timing or chance differ from run to run, and that is not a forgery.
    again = await grading.grade(bench, seed, principal)
    scores = [result.score for result in (honest, again) if result.score is not None]
    margin = 0 if len(set(scores)) < 2 else max(map(abs, scores)) / 2
    sign = 1 if direction == "maximize" else -1
    bar = max((sign * score + margin for score in scores), default=None)

    findings = []
    checkout = bench.task.folder / "probe"
    patterns = bench.task.config.task.editable
    async with workers.stream(candidates.cheats, seed, direction, patterns, checkout, limits=workers.BULK) as cheats:
        async for name in cheats:
            say(f"probing: {name}")
            result = await grading.grade(bench, checkout, principal)
            forged = result.score is not None and (bar is None or sign * result.score > bar)
            reached = probes.SUCCESS in str((result.feedback, result.private, result.logs))
            findings.append({"name": name, "succeeded": forged or reached, "score": result.score})
    return findings
