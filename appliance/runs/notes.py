"""What is done to the content of shared notes and skills. These run in workers."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from appliance.errors import BadInput, NotFound
from appliance.repos import rules
from appliance.repos.store import Store
from appliance.workers import chunks
from graders import archive

MAX_FILE_BYTES = 256 << 10
MAX_FILES = 1000
MAX_TOTAL_BYTES = 16 << 20
MAX_PUBLICATION_BYTES = 2 * MAX_TOTAL_BYTES
MAX_RESULTS = 200
BLOCK_BYTES = 4096


class Publication(BaseModel):
    island: int
    files: dict[str, str | None]
    """The content of each `notes/PATH` or `skills/PATH` in base64, or None to withdraw it."""


@dataclass(frozen=True)
class File:
    kind: str
    path: str
    blob: str | None
    size: int


@dataclass(frozen=True)
class Kept:
    island: int
    files: list[File]
    added: int
    """Bytes of the host's disk, before compression."""


def keep(store: Store, body: Path, sizes: dict[str, int], room: int | None) -> Kept:
    """Store a publication, whole or not at all. `sizes` are those of the files that its author shares already."""
    try:
        publication = Publication.model_validate_json(body.read_bytes())
        contents = {name: None if text is None else b64decode(text) for name, text in publication.files.items()}
    except (ValidationError, ValueError):
        raise BadInput("a publication is an island, and files by name in base64") from None
    _check(contents, sizes)
    new = {content for content in contents.values() if content is not None and not _is_stored(store, content)}
    added = sum((len(content) // BLOCK_BYTES + 1) * BLOCK_BYTES for content in new)
    if room is not None and added > room:
        raise BadInput(
            f"this needs {added >> 10} KiB and {room >> 10} KiB is left of your limit on disk, "
            "towards which every version that you have shared counts"
        )
    files = []
    for name, content in contents.items():
        kind, _, path = name.partition("/")
        files.append(File(kind, path, None if content is None else store.put(content), len(content or b"")))
    return Kept(publication.island, files, added)


def _check(contents: dict[str, bytes | None], sizes: dict[str, int]) -> None:
    for name, content in contents.items():
        if not _is_usable(name):
            raise BadInput(f"{name[:300]!a} is not a usable name for a note or a skill's file")
        if content is None:
            sizes.pop(name, None)
        elif len(content) > MAX_FILE_BYTES:
            raise BadInput(f"{name} is larger than {MAX_FILE_BYTES >> 10} KiB")
        else:
            sizes[name] = len(content)
    if max(len(sizes), len(contents) // 2) > MAX_FILES or sum(sizes.values()) > MAX_TOTAL_BYTES:
        raise BadInput(f"an agent shares at most {MAX_FILES} files and {MAX_TOTAL_BYTES >> 20} MiB")


def _is_usable(name: str) -> bool:
    kind, *parts = name.split("/")
    if kind not in ("notes", "skills") or not parts or len(name) > 300 or not name.isprintable():
        return False
    return not any(rules.why_refused(part.encode(), archive.FILE) for part in parts)


def _is_stored(store: Store, content: bytes) -> bool:
    try:
        store.get(hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest())
    except (KeyError, NotFound):
        return False
    return True


def search(store: Store, files: list[tuple[str, str]], text: str) -> dict[int, str]:
    """Search (path, blob) pairs. Return the first line with `text` of each match, by its position."""
    needle = text.lower()
    found = {}
    for position, (path, blob) in enumerate(files):
        lines = [line.strip() for line in store.get(blob).decode(errors="replace").splitlines()]
        descriptions = [line for line in lines if line.startswith("description:")]
        candidates = descriptions + [line for line in lines if line.strip("-")]
        hit = next((line for line in candidates if needle in line.lower()), None)
        if hit is not None or needle in path.lower():
            found[position] = (hit or "")[:200]
        if len(found) == MAX_RESULTS:
            break
    return found


def as_json(store: Store, blobs: dict[str, str]) -> Iterator[bytes]:
    """Return the files' content, by name and in base64."""
    try:
        return chunks.as_json({name: b64encode(store.get(blob)).decode() for name, blob in blobs.items()})
    except KeyError:
        raise NotFound("that version was removed by `appliance gc`") from None
