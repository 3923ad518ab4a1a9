"""Jobs for workers that write what `appliance validate` grades. Each candidate is an archive."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from appliance.errors import BadInput
from appliance.grading import probes
from appliance.tasks import editable, seed
from appliance.tasks.snapshot import GRADER, PRIVATE, Snapshot
from graders import archive
from graders.archive import Entry


def from_folder(folder: Path, original: Path, patterns: Sequence[str], target: Path) -> None:
    files = list(seed.of_folder(folder).files.values())
    if forbidden := _forbidden_changes(archive.read(str(original)), files, patterns):
        raise BadInput(f"the candidate changes {', '.join(forbidden[:10])}, which task.editable does not cover")
    archive.write(files, str(target))


def cheats(original: Path, task: Snapshot, target: Path, control: Path) -> Iterator[str]:
    """Write each probe to `target` in turn, and its control to `control` if it has one, and give its name."""
    honest = list(archive.read(str(original)))
    config = task.config
    scripts = [path for name in (PRIVATE, GRADER) for path in sorted((task.folder / name).rglob("*.py"))]
    source = "\n".join(path.read_text(errors="replace") for path in scripts if path.is_file())
    may_leak = bool(config.grader.show_candidate_output)
    for cheat in probes.make(
        honest, config.grader.direction, source + json.dumps(config.grader.args), may_leak=may_leak
    ):
        for path, wanted in ((target, cheat.files), (control, cheat.control)):
            path.unlink(missing_ok=True)
            if wanted is not None:
                # As an agent would, it keeps to the files that it may change.
                frozen = set(_forbidden_changes(honest, wanted, config.task.editable))
                files = [entry for entry in wanted if entry.path not in frozen]
                files += [entry for entry in honest if entry.path in frozen]
                archive.write(files, str(path))
        yield cheat.name


def _forbidden_changes(before: Iterable[Entry], after: Iterable[Entry], patterns: Sequence[str]) -> list[str]:
    return editable.frozen(sorted({entry.path for entry in set(before) ^ set(after)}), patterns)
