"""Jobs for workers that carry a Snapshot's files in and out."""

import shutil
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from appliance.errors import BadInput, Failure
from appliance.repos import rules
from appliance.swarms.workspaces import Workspaces
from appliance.workers import chunks
from graders.archive import EXECUTABLE, FILE, LINK, Entry


def unbundle(bundle: Path, pack: Path) -> None:
    """Copy out the pack, which follows the first empty line."""
    if not bundle.is_file() or bundle.stat().st_size > rules.MAX_PACK_BYTES:
        raise BadInput(f"{bundle} is not a file of at most {rules.MAX_PACK_BYTES >> 20} MiB")
    with bundle.open("rb") as source, pack.open("wb") as target:
        if not source.readline().startswith((b"# v2 git bundle", b"# v3 git bundle")):
            raise BadInput(f"{bundle} is not a Git bundle")
        while source.readline() not in (b"\n", b""):
            pass
        shutil.copyfileobj(source, target)


@dataclass(frozen=True)
class Export:
    manifest: Entry
    workspaces: Workspaces
    heads: Mapping[str, str]
    pins: Mapping[str, str]
    graders: Sequence[Path]

    def lines(self) -> Iterator[bytes]:
        """Yield a line of JSON for each file."""
        for path, mode, content in self._entries():
            yield from chunks.as_json({"path": path, "mode": mode, "content": b64encode(content).decode()})

    def _entries(self) -> Iterator[Entry]:
        yield self.manifest
        for agent, head in self.heads.items():
            yield Entry(f"agents/{agent}", rules.FOLDER, b"")
            for entry in self.workspaces.files(head):
                if entry.mode == LINK:
                    raise Failure(f"{agent}'s workspace has the link {entry.path}, which a Snapshot cannot hold")
                yield entry._replace(path=f"agents/{agent}/{entry.path}")
        for plugin, commit in self.pins.items():
            yield Entry(f"plugins/{plugin}.bundle", FILE, self.workspaces.bundle(commit))
        for grader in self.graders:
            for path in filter(Path.is_file, grader.rglob("*")):
                mode = EXECUTABLE if path.stat().st_mode & 0o100 else FILE
                yield Entry(f"graders/{path.relative_to(grader.parent)}", mode, path.read_bytes())
