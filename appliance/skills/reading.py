"""Jobs for workers that read the versions in the store."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from appliance.skills import manifest, router, sources
from appliance.skills.graphs import PAGE, ROUTER
from appliance.skills.selection import Selection
from appliance.workers import chunks
from graders.archive import FILE, Entry


def outline(folder: Path) -> tuple[bytes, list[str]]:
    """Return a skill's SKILL.md, and the paths of its files."""
    return (folder / PAGE).read_bytes(), sorted(sources.of_folder(folder).files)


def body_of(page: Path) -> str:
    return manifest.parse(page.read_bytes(), None).body.strip()


def lines(selection: Selection, folders: Mapping[str, Path]) -> Iterator[bytes]:
    """Yield a line of JSON for each skill and for the router, and then one that says `done`."""
    return chunks.in_chunks(json.dumps(line).encode() + b"\n" for line in _lines(selection, folders))


def _lines(selection: Selection, folders: Mapping[str, Path]) -> Iterator[dict[str, object]]:
    def line(name: str, entries: Iterable[Entry]) -> dict[str, object]:
        return {"name": name, "files": [(path, mode, b64encode(content).decode()) for path, mode, content in entries]}

    for name, folder in folders.items():
        yield line(name, sources.files_in(folder))
    if selection.routed:
        pages = router.pages(selection.skills.values(), "../../..")
        yield line(ROUTER, (Entry(path, FILE, text.encode()) for path, text in pages.items()))
    yield {"done": True}
