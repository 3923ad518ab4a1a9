"""Policy files: presets, `extends`, a task's narrowing, and the schema for editors."""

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


def load(name: str) -> Policy:
    """`name` is a preset or a path."""
    document = _read(_locate(name, Path()), ())
    for key in HOST_ONLY:
        if key in document.data:
            raise document.fault((key,), "only the host policy may set this; use `appliance policy apply`")
    return document.validate(Policy)


def load_host(name: str) -> HostPolicy:
    return _read(_locate(name, Path()), ()).validate(HostPolicy)


def narrow(policy: Policy, overlay: Document) -> Policy:
    """Apply a task's `policy` section, which names no other file and may only take away."""
    narrowed = overlay.over(Document(policy.model_dump(mode="json"), {})).validate(Policy)
    faults = [
        f"{overlay.place(tuple(change.key.removesuffix('[]').split('.')))}: a task cannot widen the policy: {change}"
        for change in compare.changes(policy, narrowed)
        if change.direction == "wider"
    ]
    if faults:
        raise BadInput("\n".join(faults))
    return narrowed


def _locate(name: str, folder: Path) -> Path:
    path = BUNDLED / "policies" / f"{name}.yaml" if name in PRESETS else folder / Path(name).expanduser()
    if not path.exists():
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
                try:
                    document.data[role]["packages"] = [rule for entry in entries for rule in _expand(entry, folder)]
                except (OSError, ValueError) as error:
                    raise document.fault((role, "packages"), f"cannot read the lock file: {error}") from None


def _expand(entry: Any, folder: Path) -> list[Any]:
    is_lock = isinstance(entry, dict) and list(entry) == ["lock"]
    return locks.read(folder / str(entry["lock"])) if is_lock else [entry]


def schema() -> dict[str, Any]:
    """For a file, which gives only what differs from the policy that it extends."""
    full = HostPolicy.model_json_schema()
    parts = full["$defs"]
    for partial in (full, parts["Envelope"], parts["GradingEnvelope"], parts["GraderEnvelope"], parts["Limits"]):
        del partial["required"]
    lock = {"type": "object", "properties": {"lock": {"type": "string"}}, "required": ["lock"]}
    parts["Package"] = {"anyOf": [{"type": "string"}, lock, parts["Package"]]}
    full["properties"]["extends"] = {"type": "string", "description": "A preset or a file.", "examples": list(PRESETS)}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **full, "title": "Appliance policy"}
