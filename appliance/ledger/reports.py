"""The ledger as the API shows it."""

from typing import Any

from appliance.documents import Model
from appliance.ledger.events import Omitted


class RecordedEvent(Model):
    """An event, with its texts unless they have been purged."""

    seq: int
    time: str
    type: str
    version: Omitted[int] = None
    """Events from before ledger format 3 have none."""
    actor: str
    run: str | None
    """The piece of work that it belongs to."""
    data: dict[str, Any]
    """Its fields depend on `type` and `version`."""
    blobs: dict[str, str]
    """The SHA-256 of each body or log that was kept with it."""
    digests: Omitted[dict[str, str]] = None
    """The SHA-256 of each that was not kept."""
    texts: Omitted[str] = None
    """The SHA-256 of the fields that a purge can remove."""
    prev: str | None
    """The hash of the event before it."""


class ExportLine(Model):
    file: str
    piece: str
    """The file's next piece, in base64."""
