"""A copy of the ledger that can be verified anywhere."""

from pathlib import Path

from appliance.errors import BadInput
from appliance.ledger.reader import Reader

EVENTS, CHECKPOINT, PUBLIC_KEY, BLOBS = "events.jsonl", "checkpoint", "appliance.pub", "blobs"


def export(ledger: Reader, folder: Path, *, bodies: bool) -> int:
    """Returns the number of events."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; an export never overwrites evidence")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with (folder / EVENTS).open("wb") as file:
        file.writelines(line + b"\n" for line in ledger.lines())
    (folder / PUBLIC_KEY).write_text(ledger.public_key())
    if bodies:
        (folder / BLOBS).mkdir()
        for row in ledger.rows("SELECT DISTINCT digest FROM blob_uses"):
            if (content := ledger.blob(row["digest"])) is not None:
                (folder / BLOBS / row["digest"]).write_bytes(content)
    (folder / CHECKPOINT).write_text(ledger.checkpoint(), "utf-8")
    return int(ledger.value("SELECT max(seq) FROM events"))
