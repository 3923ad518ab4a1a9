"""Jobs for workers that read skills. Sound ones are written to a staging folder, each under its digest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from appliance.home import Home
from appliance.skills import examining, graphs, repositories, sources
from appliance.skills.graphs import Reading, Skill
from graders import archive


@dataclass(frozen=True)
class Staged:
    skills: list[Skill]
    faults: list[str]
    warnings: list[str]

    def validated(self) -> list[Skill]:
        Reading(faults=self.faults).validated()
        return self.skills


def from_folders(roots: Sequence[Path], staging: Path) -> Staged:
    return _stage(graphs.read([sources.of_folder(root) for root in roots]), staging)


def from_repository(
    home: Home, source: str, ref: str, name: str, below: str, staging: Path
) -> tuple[str, list[str], Staged]:
    """Stage a repository's skills. Return the commit, some of what was left out, and the result."""
    found = repositories.read(home, source, ref)
    reading = graphs.read([sources.of_entries(name, found.files.values(), below)])
    return str(found.origin), found.left_out[:20], _stage(reading, staging)


def from_archive(received: Path, name: str, below: str, staging: Path) -> Staged:
    entries = sources.unpacked(received, sources.MAX_FILES)
    return _stage(graphs.read([sources.of_entries(name, entries, below)]), staging)


def from_draft(received: Path, staging: Path | None) -> Staged:
    """Examine a draft, and stage it if `staging` is given."""
    return _stage(examining.examine(sources.unpacked(received, examining.MAX_FILES)), staging)


def _stage(reading: Reading, staging: Path | None) -> Staged:
    if staging and not reading.faults:
        for graph in reading.graphs:
            archive.unpack(graph.files, f"{staging}/{graph.skill.digest}")
    return Staged([graph.skill for graph in reading.graphs], reading.faults, reading.warnings)
