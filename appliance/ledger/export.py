"""A copy of the ledger that can be verified anywhere."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from appliance.errors import BadInput
from appliance.ledger.reader import Reader

EVENTS, CHECKPOINT, PUBLIC_KEY, BLOBS = "events.jsonl", "checkpoint", "appliance.pub", "blobs"
Part = tuple[str, bytes]
"""A file's name, and the next piece of it."""


def parts(ledger: Reader, *, bodies: bool) -> Iterator[Part]:
    """The checkpoint comes last, so an export that was cut short does not verify."""
    lines = ledger.lines()
    while batch := list(islice(lines, 1000)):
        yield EVENTS, b"\n".join(batch) + b"\n"
    yield PUBLIC_KEY, ledger.public_key().encode()
    for row in ledger.rows("SELECT DISTINCT digest FROM blob_uses") if bodies else ():
        if (content := ledger.blob(row["digest"])) is not None:
            yield f"{BLOBS}/{row['digest']}", content
    yield CHECKPOINT, ledger.checkpoint().encode()


def write(pieces: Iterable[Part], folder: Path, *, bodies: bool) -> int:
    """Returns the number of events."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; an export never overwrites evidence")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if bodies:
        (folder / BLOBS).mkdir()
    count = 0
    for name, content in pieces:
        with (folder / name).open("ab") as file:
            file.write(content)
        count += content.count(b"\n") * (name == EVENTS)
    return count


def export(ledger: Reader, folder: Path, *, bodies: bool) -> int:
    return write(parts(ledger, bodies=bodies), folder, bodies=bodies)
