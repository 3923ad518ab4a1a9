"""The one table of work. Each kind fills it from its own events, with the statements that are made here."""

from appliance.turns.tables import drop_mail

TABLES = {
    "work": """id TEXT PRIMARY KEY, kind TEXT, title TEXT, state TEXT, code TEXT, detail TEXT, started TEXT, ended TEXT,
        seq INTEGER, planned INTEGER, removed INTEGER, purged INTEGER""",
}
INDEXES = "CREATE INDEX work_by_state ON work (state);"


def started(kind: str, title: str) -> str:
    """Return the effect of the event that starts a piece of work. `title` is an SQL expression."""
    return f"""INSERT INTO work VALUES
        (:id, '{kind}', substr({title}, 1, 200), 'running', NULL, '', :time, NULL, :seq, :seq, 0, 0)"""


def ended(state: str = ":state", code: str = ":code", detail: str = ":detail") -> str:
    """Return the effect of the event that ends one. The arguments are SQL expressions."""
    return f"UPDATE work SET (state, code, detail, ended) = ({state}, {code}, {detail}, :time) WHERE id = :id"


RESUMED = "UPDATE work SET (state, code, detail, ended, planned) = ('running', NULL, '', NULL, :seq) WHERE id = :id"
_FORGET = f"{drop_mail(':id')}; DELETE FROM settings WHERE name GLOB 'stored/volumes/' || :id || '.*'"
REMOVED = f"UPDATE work SET removed = 1 WHERE id = :id; {_FORGET}"

EFFECTS = {
    "work.removed": REMOVED,
    "garbage.collected": "DELETE FROM settings WHERE name IN (SELECT 'stored/' || value FROM json_each(:paths))",
    "work.purged": f"UPDATE work SET (title, detail, purged) = ('', '', 1) WHERE id = :id; {_FORGET}",
}
