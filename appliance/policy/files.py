"""Policy files: presets, `extends`, a task's narrowing, and the schema for editors."""

import os
from pathlib import Path
from typing import Any

from appliance import documents
from appliance.documents import Document
from appliance.errors import BadInput
from appliance.home import BUNDLED
from appliance.policy import compare, locks
from appliance.policy.host import HOST_ONLY, HostPolicy
from appliance.policy.model import ROLES, Policy

PRESETS = ("strict", "default", "research")
DEFAULT = (BUNDLED / "policies" / "default.yaml").resolve()
MAX_EXTENDS = 16
MAX_IN_A_POLICY = 20_000, 10_000
MAX_IN_A_TASK = 1000, 1000
"""Entries in all lists together, and characters in those that have a `*`. The supervisor itself compares policies."""
MAX_LOCKS = 16


def load(name: str) -> Policy:
    """Load a preset, or the policy file at a path."""
    document = _read(_locate(name, Path()), ())
    for key in HOST_ONLY:
        if key in document.data:
            raise document.fault((key,), "only the host policy may set this; use `appliance policy apply`")
    return _within(document, *MAX_IN_A_POLICY).validate(Policy)


def load_host(name: str) -> HostPolicy:
    return _within(_read(_locate(name, Path()), ()), *MAX_IN_A_POLICY).validate(HostPolicy)


def narrow(policy: Policy, overlay: Document) -> Policy:
    """Apply a task's `policy` section, which names no other file and may only take away."""
    narrowed = _within(overlay, *MAX_IN_A_TASK).over(Document(policy.model_dump(mode="json"), {})).validate(Policy)
    faults = [
        f"{overlay.place(tuple(change.key.removesuffix('[]').split('.')))}: a task cannot widen the policy: {change}"
        for change in compare.changes(policy, narrowed)
        if change.direction == "wider"
    ]
    if faults:
        raise BadInput("\n".join(faults[:20]))
    return narrowed


def _within(document: Document, max_entries: int, max_characters: int) -> Document:
    entries, characters = _size(document.data)
    if entries > max_entries or characters > max_characters:
        raise BadInput(
            f"{document.place(())}: the policy lists {entries} entries, with {characters} characters in patterns; "
            f"the limits are {max_entries} and {max_characters}"
        )
    return document


def _size(value: Any) -> tuple[int, int]:
    """Count the entries in a written policy's lists, and the characters in those that have a `*`."""
    if isinstance(value, str):
        return 0, len(value) if "*" in value else 0
    if isinstance(value, dict):
        parts = [_size(item) for name, item in value.items() if name != "hashes"]
    else:
        parts = [(len(value), 0), *map(_size, value)] if isinstance(value, list) else []
    return sum(entries for entries, _ in parts), sum(characters for _, characters in parts)


def _locate(name: str, folder: Path) -> Path:
    path = BUNDLED / "policies" / f"{name}.yaml" if name in PRESETS else folder / os.path.expanduser(name)
    if not os.path.exists(path):
        raise BadInput(f"{path}: no such policy file; the presets are {', '.join(PRESETS)}")
    return path.resolve() if name in PRESETS else path


def _read(path: Path, extenders: tuple[Path, ...]) -> Document:
    document = documents.read(path)
    _expand_locks(document, path.parent)
    if path == DEFAULT:
        return document
    parent = document.data.get("extends", "default")
    if not isinstance(parent, str):
        raise document.fault(("extends",), "expected one preset or file name")
    if path.resolve() in extenders or len(extenders) > MAX_EXTENDS:
        raise document.fault(("extends",), f"this leads in a circle, or through more than {MAX_EXTENDS} files")
    try:
        base = _locate(parent, path.parent)
    except BadInput as missing:
        raise document.fault(("extends",), str(missing)) from None
    return document.without("extends").over(_read(base, (*extenders, path.resolve())))


def _expand_locks(document: Document, folder: Path) -> None:
    for role in ROLES:
        match document.data.get(role):
            case {"packages": list(entries)}:
                if sum(map(_is_lock, entries)) > MAX_LOCKS:
                    raise document.fault((role, "packages"), f"it names more than {MAX_LOCKS} lock files")
                try:
                    document.data[role]["packages"] = [rule for entry in entries for rule in _expand(entry, folder)]
                except (OSError, ValueError) as error:
                    raise document.fault((role, "packages"), f"cannot read the lock file: {error}") from None


def _is_lock(entry: Any) -> bool:
    return isinstance(entry, dict) and list(entry) == ["lock"]


def _expand(entry: Any, folder: Path) -> list[Any]:
    return locks.read(folder / str(entry["lock"])) if _is_lock(entry) else [entry]


def schema() -> dict[str, Any]:
    """Return the JSON Schema of a policy file, which gives only what differs from the policy that it extends."""
    full = HostPolicy.model_json_schema()
    parts = full["$defs"]
    for partial in (full, parts["Envelope"], parts["GradingEnvelope"], parts["GraderEnvelope"], parts["Limits"]):
        del partial["required"]
    lock = {"type": "object", "properties": {"lock": {"type": "string"}}, "required": ["lock"]}
    parts["Package"] = {"anyOf": [{"type": "string"}, lock, parts["Package"]]}
    full["properties"]["extends"] = {"type": "string", "description": "A preset or a file.", "examples": list(PRESETS)}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **full, "title": "Appliance policy"}
