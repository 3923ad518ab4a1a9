"""Writes skills into a harness's own folder, without losing anything that was put or changed there."""

import json
import os
import tempfile
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from appliance.errors import BadInput, Failure
from sandbox import trees

FOLDERS = {
    "claude-code": (".claude/skills", ".claude/skills"),
    "codex": (".agents/skills", ".agents/skills"),
    "pi": (".pi/agent/skills", ".pi/skills"),
    "opencode": (".config/opencode/skills", ".opencode/skills"),
}
"""Each harness's skills folder: below an account's home, and below a project."""
RECORD = ".appliance-exported.json"


def folder_for(target: str, project: Path | None) -> Path:
    harness = {"claude": "claude-code", "claude_code": "claude-code"}.get(target, target)
    if harness in FOLDERS:
        return ((project or Path.home()) / FOLDERS[harness][bool(project)]).absolute()
    if project or ("/" not in target and not os.path.isdir(target)):
        raise BadInput(f"{target} is not one of {', '.join(FOLDERS)}; write a new folder as ./{target}")
    return Path(target).absolute()


def write(skills: Iterable[dict[str, Any]], folder: Path, *, overwrite: bool) -> list[str]:
    """Write the skills and return their names. A folder that changed since the last export needs `overwrite`."""
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / RECORD
    try:
        exported = dict(json.loads(record.read_bytes())) if record.exists() else {}
    except (ValueError, TypeError):
        raise BadInput(f"{record} is damaged; remove it") from None
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        staged = Path(scratch)
        digests = {}
        for skill in skills:
            for path, mode, content in skill["files"]:
                trees.write(staged / skill["name"] / path, b64decode(content), executable=bool(mode & 0o100))
            digests[skill["name"]] = trees.digest(staged / skill["name"])
        present = {name: trees.digest(folder / name) for name in digests if os.path.lexists(folder / name)}
        theirs = [name for name, digest in present.items() if digest not in (digests[name], exported.get(name))]
        if theirs and not overwrite:
            raise Failure(f"{folder} has its own {', '.join(theirs)}. Nothing was written; --overwrite replaces them")
        for name in (name for name, digest in digests.items() if present.get(name) != digest):
            if name in present:
                (folder / name).rename(staged / f".old-{name}")
            (staged / name).rename(folder / name)
        (staged / RECORD).write_text(json.dumps(exported | digests))
        (staged / RECORD).replace(record)
    return list(digests)
