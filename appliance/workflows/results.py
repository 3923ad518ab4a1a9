"""Answers and results, which the work itself needs again.

They are bodies in the ledger. Under `bodies: digests` they are files beside the work's patch instead, so they are
never exported, and go when the work is removed.
"""

from pathlib import Path

from appliance.home import Home, write_private
from appliance.ledger.blobs import sha256
from appliance.ledger.writer import Ledger
from appliance.workflows import WORKFLOW


class Results:
    def __init__(self, home: Home, ledger: Ledger) -> None:
        self._home = home
        self._ledger = ledger

    def blobs(self, work: str, name: str, content: bytes) -> dict[str, bytes]:
        """Return the blobs of the event that records this result."""
        if not self._ledger.keeps_bodies:
            write_private(self._path(work, sha256(content)), content)
        return {name: content}

    def read(self, subject: str, name: str) -> bytes | None:
        """Return what the last event about `subject` recorded, or None if that has been purged."""
        [event] = self._ledger.events_where("WHERE subject = ? ORDER BY seq DESC LIMIT 1", subject)
        if digest := event.get("digests", {}).get(name):
            path = self._path(event["run"], digest)
            return path.read_bytes() if path.exists() else None
        digest = self._ledger.digests_of(subject).get(name) if name in event["blobs"] else None
        return self._ledger.blob(digest) if digest else None

    def _path(self, work: str, digest: str) -> Path:
        return self._home.folder_of(WORKFLOW, work) / "results" / digest
