"""What a Creator's draft must keep to, and what it would change. These run in workers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pygit2
from pygit2.enums import DiffOption

from appliance.skills import graphs, sources
from appliance.skills.graphs import PAGE, Reading
from graders.archive import EXECUTABLE, Entry

FOLDER = "/drafts"
MAX_FILES = 2000
MAX_BYTES = 32 << 20
MAX_CHECKS = 32
MAX_MARKDOWN = 2 << 20
"""The most Markdown in a draft. Parsing takes up to ten seconds a MiB."""
INTERPRETERS = {".py": ["python3"], ".sh": ["sh", "-e"]}


def checks_of(files: Sequence[Entry]) -> dict[str, list[str]]:
    """Return the command for each file that is directly in a `checks` folder, and is a program."""
    paths = ((Path(entry.path), entry.mode) for entry in files)
    return {
        str(path): [*INTERPRETERS.get(path.suffix, []), f"./{path}"]
        for path, mode in paths
        if path.parent.name == "checks" and (path.suffix in INTERPRETERS or mode == EXECUTABLE)
    }


def examine(entries: Sequence[Entry]) -> Reading:
    """Check a draft against the rules for an import, and the further rules for a Creator."""
    if sum(len(entry.content) for entry in entries if entry.path.lower().endswith(".md")) > MAX_MARKDOWN:
        return Reading(faults=[f"{FOLDER}: a draft has at most {MAX_MARKDOWN >> 20} MiB of Markdown"])
    reading = graphs.read([sources.of_entries(FOLDER, entries)])
    for graph in reading.graphs:
        place = f"{FOLDER}/{graph.skill.name}"
        line = graph.pages[PAGE].lines.get("metadata.disco-role", 1)
        if graph.skill.role != "operating":  # or a Creator could write the instructions of later Creators
            reading.fault(f"{place}/{PAGE}", [(line, "a draft's role must be operating")])
        if not checks_of(graph.files):
            reading.faults.append(f"{place}: it needs a check, such as checks/example.py, that exits with 0")
    if sum(len(checks_of(graph.files)) for graph in reading.graphs) > MAX_CHECKS:
        reading.faults.append(f"{FOLDER}: a draft has at most {MAX_CHECKS} checks")
    return reading


def checks_in(folder: Path) -> dict[str, list[str]]:
    return checks_of(sources.files_in(folder))


def diff(versions: Sequence[tuple[str, Path | None, Path]]) -> bytes:
    """Return what a draft changes.

    `versions` has each skill's name, its live folder if there is one, and its folder in the draft.
    """
    return b"".join(
        patch
        for name, live, draft in versions
        for patch in _diff(name, sources.files_in(live) if live else [], sources.files_in(draft))
    )


def _diff(name: str, before: Sequence[Entry], after: Sequence[Entry]) -> Iterator[bytes]:
    old, new = ({entry.path: entry.content for entry in side} for side in (before, after))
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) != new.get(path):
            patch = pygit2.Patch.create_from(
                old.get(path), new.get(path), f"{name}/{path}", f"{name}/{path}", flag=DiffOption.FORCE_TEXT
            )
            yield patch.data
