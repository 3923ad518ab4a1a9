"""`appliance validate`: grade a seed or a candidate once, outside any run, and try to cheat."""

import asyncio
from pathlib import Path
from typing import Any

from appliance.grading import probes
from appliance.grading.grader import Bench, Grading
from appliance.grading.results import Result
from appliance.launch.images import Say
from appliance.tasks import editable
from appliance.tasks.snapshot import PRIVATE
from graders import archive
from graders.archive import Entry
from sandbox import trees


async def grade_files(grading: Grading, bench: Bench, files: list[Entry], principal: str) -> Result:
    checkout = bench.task.folder / "checkout"
    checkout.unlink(missing_ok=True)
    await asyncio.to_thread(archive.write, files, str(checkout))
    return await grading.grade(bench, checkout, principal)


def forbidden_changes(bench: Bench, seed: list[Entry], files: list[Entry]) -> list[str]:
    return editable.frozen(sorted({entry.path for entry in set(seed) ^ set(files)}), bench.task.config.task.editable)


async def probe(
    grading: Grading, bench: Bench, seed: list[Entry], honest: Result, principal: str, say: Say
) -> list[dict[str, Any]]:
    direction = bench.task.config.grader.direction
    trees.write(Path(bench.task.folder, PRIVATE, probes.CANARY), probes.SUCCESS.encode())
    # Scores that depend on timing or chance differ from run to run, and that is not a forgery.
    again = await grade_files(grading, bench, seed, principal)
    scores = [result.score for result in (honest, again) if result.score is not None]
    margin = 0 if len(set(scores)) < 2 else max(map(abs, scores)) / 2
    sign = 1 if direction == "maximize" else -1
    bar = max((sign * score + margin for score in scores), default=None)

    findings = []
    for cheat in probes.make(seed, direction):
        say(f"probing: {cheat.name}")
        # As an agent would, it keeps to the files that it may change.
        frozen = set(forbidden_changes(bench, seed, cheat.files))
        files = [entry for entry in cheat.files if entry.path not in frozen] + [
            entry for entry in seed if entry.path in frozen
        ]
        result = await grade_files(grading, bench, files, principal)
        forged = result.score is not None and (bar is None or sign * result.score > bar)
        reached = probes.SUCCESS in str((result.feedback, result.private, result.logs))
        findings.append({"name": cheat.name, "succeeded": forged or reached, "score": result.score})
    return findings
