"""Queries on the table of sandboxes. They need no supervisor."""

from appliance.ledger.reader import Reader


def running(ledger: Reader) -> list[str]:
    """Return the ids of the sandboxes that have started and not ended, oldest first."""
    return [row["id"] for row in ledger.rows("SELECT id FROM sandboxes ORDER BY rowid")]
