"""Jobs for workers that read stored bodies. Each takes the ledger's folder."""

import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from appliance.ledger import blobs, export
from appliance.ledger.reader import snapshot
from appliance.ledger.verify import Report, verify_home
from appliance.workers import chunks


def of(folder: Path, subject: str, until: int | None = None) -> dict[str, bytes]:
    with snapshot(folder) as ledger:
        return {name: ledger.blob(digest) or b"" for name, digest in ledger.digests_of(subject, until).items()}


def by_digest(folder: Path, digests: Mapping[str, str]) -> dict[str, bytes]:
    with snapshot(folder) as ledger:
        return {name: ledger.blob(digest) or b"" for name, digest in digests.items()}


def tail(folder: Path, subject: str, name: str, size: int) -> bytes:
    return of(folder, subject).get(name, b"")[-size:]


def verify(folder: Path) -> Report:
    with snapshot(folder) as ledger:
        return verify_home(ledger)


def in_base64(folder: Path, subject: str, until: int) -> Iterator[bytes]:
    kept = of(folder, subject, until)
    return chunks.as_json({name: b64encode(content).decode() for name, content in kept.items()})


def export_lines(folder: Path, with_bodies: bool) -> Iterator[bytes]:
    with snapshot(folder) as ledger:
        lines = (
            json.dumps({"file": name, "piece": b64encode(content).decode()}).encode() + b"\n"
            for name, content in export.parts(ledger, bodies=with_bodies)
        )
        yield from chunks.in_chunks(lines)


def unused(folder: Path) -> Iterator[tuple[list[str], list[int]]]:
    """Yield, in slices, the blobs that no event needs, and then the chunks that no remaining blob needs."""
    with snapshot(folder) as ledger:
        database = ledger.database
        used = {digest for (digest,) in database.execute("SELECT digest FROM blob_uses")}
        stored = [digest for (digest,) in database.execute("SELECT digest FROM blobs")]
        live = {chunk for digest in used for chunk in blobs.chunks_of(database, digest)}
        sizes = [row for row in database.execute("SELECT id, length(data) FROM chunks") if row[0] not in live]
    dead = (digest for digest in stored if digest not in used)
    while digests := list(islice(dead, blobs.SLICE_ROWS)):
        yield digests, []
    ids: list[int] = []
    size = 0
    for chunk, length in sizes:
        ids.append(chunk)
        size += length
        if size >= blobs.SLICE_BYTES or len(ids) == blobs.SLICE_ROWS:
            yield [], ids
            ids = []
            size = 0
    yield [], ids
