"""Reads a task: its preset, then its file, then the command line's overrides."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from appliance import documents
from appliance.documents import Document
from appliance.errors import BadInput
from appliance.tasks.config import Config

# Accepted, so that CORAL's tasks load, and reported once.
UNUSED = {
    "run": ("verbose", "ui", "session", "docker_image"),
    "workspace": ("results_dir", "run_dir", "base_dir"),
    "task": ("files", "seed"),
    "agents": ("gateway", "sandbox", "isolate_user", "min_clean_runtime_seconds", "grader_pending_max_age"),
    "islands.migration": ("resync_bystanders",),
}

OVERRIDE = "the override "
"""How the place of a key starts if it is not from a file."""


@dataclass(frozen=True)
class Task:
    folder: Path
    config: Config
    document: Document
    unused: list[str]

    def inside(self, relative: str | Path, *key: str | int) -> Path:
        """Resolve a path that the task names, links and all. Raises: BadInput, if it leaves the folder."""
        return _inside(self.folder, relative, self.document, key)


def _inside(folder: Path, relative: str | Path, document: Document, key: documents.Key) -> Path:
    try:
        path = (folder / relative).resolve()
    except (OSError, RuntimeError, ValueError):
        raise document.fault(key, f"{str(relative)!r} is not a usable path") from None
    if not path.is_relative_to(folder):
        message = f"{relative} leads outside the task's folder"
        raise document.fault(key, message) if key else BadInput(f"{folder}: {message}")
    return path


def load(path: Path, overrides: Sequence[str] = ()) -> Task:
    if path.is_dir():
        path = next(filter(Path.exists, (path / "task.yaml", path / "task.yml")), path / "task.yaml")
    if not path.exists():
        raise BadInput(f"{path} does not exist; `appliance init DIR` starts a new task")
    folder = path.parent.resolve()
    _inside(folder, path.name, Document({}, {}), ())
    document = documents.read(path)
    for text in overrides:
        document = override(text).over(document)
    unused = []
    if preset := document.data.get("preset"):
        if (file := _inside(folder, str(preset), document, ("preset",))).is_file():
            document = document.over(documents.read(file))
        elif str(preset).endswith((".yaml", ".yml")):
            raise document.fault(("preset",), f"there is no file {preset}")
        else:
            unused.append("preset")
    document = _without_unused(document.without("preset"), unused)
    return Task(folder, document.validate(Config), document, unused)


def override(text: str) -> Document:
    dotted, equals, source = text.partition("=")
    if not equals or not all(parts := dotted.strip().split(".")):
        raise BadInput(f"{text!r} is not an override; write it like agents.count=4")
    data: Any = source
    # Plain words stay text, even where YAML would see a mapping or a comment in them.
    if source.lstrip().startswith(("[", "{", '"', "'")) or not set(source.strip()) & set(" \n*"):
        data, _ = documents.parse(source.encode(errors="replace"), OVERRIDE + dotted)
    for part in reversed(parts):
        data = {part: data}
    return Document(data, {tuple(parts): OVERRIDE + dotted})


def is_overridden(document: Document, key: documents.Key) -> bool:
    """Return whether an override set this key, or a mapping that holds it."""
    return any(document.places.get(key[:length], "").startswith(OVERRIDE) for length in range(1, len(key) + 1))


def _without_unused(document: Document, unused: list[str]) -> Document:
    try:
        data = json.loads(json.dumps(document.data, default=str, allow_nan=False))  # dates become text
    except (TypeError, ValueError):
        raise BadInput(f"{document.place(())}: it holds .inf, .nan or a key that is not text") from None
    for name, keys in UNUSED.items():
        section = data
        for part in name.split("."):
            section = section.get(part) if isinstance(section, dict) else None
        for key in keys:
            if isinstance(section, dict) and key in section:
                unused.append(f"{name}.{key}")
                del section[key]
    for key in ("type", "module"):
        if isinstance(data.get("grader"), dict) and key in data["grader"]:
            raise document.fault(
                ("grader", key), "name the grader as `entrypoint: module:Class`, or put it in eval/grader.py"
            )
    return Document(data, document.places)
