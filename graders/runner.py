"""The command of a grader's sandbox: lay out the checkout, call `evaluate`, and report on stdout."""

from __future__ import annotations

import json
import math
import os
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from graders import archive, places
from graders.candidate import Candidate
from graders.scores import ScoreBundle, Task
from graders.task_grader import GraderConfig, TaskGrader

MAX_LOG_BYTES = 1 << 20
MAX_LOGS = 64


def main() -> None:
    # Only this descriptor leads to the host. No child inherits it, and printing goes to the log.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with open(places.JOB) as file:
        job = json.load(file)
    os.mkdir(places.START)
    os.chdir(places.START)
    if job["sealed"]:
        from graders.sealing import feedback, guards, records, view

        view.prepare(job)
        guards.install()
    else:
        archive.unpack(archive.read(places.ARCHIVE), places.CHECKOUT)
    os.read(0, 1)  # the host closes stdin once the candidate has its sandbox, so no clock of ours counts that wait
    report = grade(job)
    if job["sealed"]:
        records.check_enums()
        report = feedback.review(report, job)
    sys.stdout.flush()
    with channel:
        json.dump(report, channel, default=_plain, skipkeys=True)
    os._exit(0)  # without waiting for threads that the grader gave up on


def grade(job: dict[str, Any]) -> dict[str, Any]:
    try:
        grader = load(job["entrypoint"])(GraderConfig(job["args"], job["timeout"], job["direction"]))
        grader.candidate = Candidate(sealed=job["sealed"])
        grader.budget_class = job["budget_class"]
        grader.tasks = [Task(job["name"], job["name"], job["description"], {"budget_class": job["budget_class"]})]
        for path in job["outputs"]:
            grader.candidate.output(path)
        result = grader.evaluate()
        report = describe(result if isinstance(result, ScoreBundle) else grader.score(float(result)))
        if grader.tune:
            report["feedback"] = f"[tune] {grader.describe_tune()}\n{report['feedback']}".strip()
    except BaseException as error:
        import traceback

        traceback.print_exc()
        report = {
            "error": f"{type(error).__name__}: {error}"[-4000:],
            "from_candidate": hasattr(error, "from_candidate"),
        }
    return report | {"logs": collect_logs()}


def load(entrypoint: str | None) -> type[TaskGrader]:
    sys.path += places.GRADER_PATH
    if entrypoint:
        name, _, attribute = entrypoint.partition(":")
        module = import_module(name)
    else:
        spec = spec_from_file_location("task_grader", f"{places.PRIVATE}/eval/grader.py")
        assert spec
        assert spec.loader
        module = sys.modules.setdefault(spec.name, module_from_spec(spec))
        attribute = "Grader"
        spec.loader.exec_module(module)
    grader = getattr(module, attribute, None)
    if not (isinstance(grader, type) and issubclass(grader, TaskGrader)):
        raise TypeError(f"{entrypoint or 'eval/grader.py'} must define a class {attribute} that extends TaskGrader")
    return grader


def describe(bundle: ScoreBundle) -> dict[str, Any]:
    parts = {
        str(name): {"value": _finite(part.value), "explanation": str(part.explanation or "")}
        for name, part in bundle.scores.items()
    }
    return {
        "score": None if bundle.aggregated is None else float(bundle.aggregated),
        "parts": parts,
        "public": bool(bundle.is_public),
        "feedback": str(bundle.feedback or ""),
        "metadata": json.dumps(bundle.metadata, default=_plain, skipkeys=True),
    }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _plain(value: Any) -> Any:
    return value.tolist() if type(value).__module__ == "numpy" else str(value)


def collect_logs() -> dict[str, str]:
    logs = {}
    room = MAX_LOG_BYTES
    paths = sorted(os.path.join(folder, name) for folder, _, names in os.walk(places.EVAL_LOGS) for name in names)
    for path in filter(os.path.isfile, paths[:MAX_LOGS]):
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
            content = file.read(room)
        room -= len(content)
        logs[os.path.relpath(path, places.EVAL_LOGS)] = content.decode(errors="replace")
    return logs
