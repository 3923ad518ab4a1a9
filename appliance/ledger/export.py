"""A copy of the ledger that can be verified anywhere."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from appliance.errors import BadInput
from appliance.ledger import blobs
from appliance.ledger.reader import Reader

EVENTS = "events.jsonl"
CHECKPOINT = "checkpoint"
PUBLIC_KEY = "appliance.pub"
BLOBS = "blobs"
TEXTS = "texts"
Part = tuple[str, bytes]
"""A file's name, and the next piece of it."""


def parts(ledger: Reader, *, bodies: bool) -> Iterator[Part]:
    """Yield the pieces of an export. The checkpoint comes last, so an export that was cut short does not verify."""
    lines = ledger.signed_lines()
    while batch := list(islice(lines, 1000)):
        yield EVENTS, b"\n".join(batch) + b"\n"
    yield PUBLIC_KEY, ledger.public_key().encode()
    if bodies:
        for row in ledger.rows("SELECT DISTINCT digest FROM blob_uses"):
            if (content := ledger.blob(row["digest"])) is not None:
                yield f"{BLOBS}/{row['digest']}", content
    if bodies and _keeps_bodies(ledger):
        for row in ledger.rows("SELECT content FROM texts ORDER BY seq"):
            yield f"{TEXTS}/{blobs.sha256(row['content'])}", row["content"]
    yield CHECKPOINT, ledger.checkpoint().encode()


def _keeps_bodies(ledger: Reader) -> bool:
    """Return whether texts may be exported.

    Under `bodies: digests` work still needs them, but they stay on the host.
    """
    return bool(json.loads(ledger.setting("host-policy") or "{}").get("bodies") != "digests")


def write(pieces: Iterable[Part], folder: Path, *, bodies: bool) -> int:
    """Return the number of events."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; an export never overwrites evidence")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if bodies:
        (folder / BLOBS).mkdir()
    count = 0
    for name, content in pieces:
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("ab") as file:
            file.write(content)
        if name == EVENTS:
            count += content.count(b"\n")
    return count


def export(ledger: Reader, folder: Path, *, bodies: bool) -> int:
    return write(parts(ledger, bodies=bodies), folder, bodies=bodies)
