"""Jobs for workers that write what `appliance validate` grades. Each candidate is an archive."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from appliance.errors import BadInput
from appliance.grading import probes
from appliance.tasks import editable, seed
from graders import archive
from graders.archive import Entry


def from_folder(folder: Path, original: Path, patterns: Sequence[str], target: Path) -> None:
    files = list(seed.of_folder(folder).files.values())
    if forbidden := _forbidden_changes(archive.read(str(original)), files, patterns):
        raise BadInput(f"the candidate changes {', '.join(forbidden[:10])}, which task.editable does not cover")
    archive.write(files, str(target))


def cheats(original: Path, direction: str, patterns: Sequence[str], target: Path) -> Iterator[str]:
    """Write each probe to `target` in turn, and give its name."""
    honest = list(archive.read(str(original)))
    for cheat in probes.make(honest, direction):
        # As an agent would, it keeps to the files that it may change.
        frozen = set(_forbidden_changes(honest, cheat.files, patterns))
        files = [entry for entry in cheat.files if entry.path not in frozen]
        files += [entry for entry in honest if entry.path in frozen]
        target.unlink(missing_ok=True)
        archive.write(files, str(target))
        yield cheat.name


def _forbidden_changes(before: Iterable[Entry], after: Iterable[Entry], patterns: Sequence[str]) -> list[str]:
    return editable.frozen(sorted({entry.path for entry in set(before) ^ set(after)}), patterns)
