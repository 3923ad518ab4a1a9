"""The ledger's own query tables: which events need which blobs, and named settings."""

TABLES = {
    "blob_uses": "seq INTEGER, name TEXT, subject TEXT, time TEXT, digest TEXT, work TEXT, PRIMARY KEY (seq, name)",
    "settings": "name TEXT PRIMARY KEY, value TEXT",
}
INDEXES = """
CREATE INDEX blob_uses_by_subject ON blob_uses (subject);
CREATE INDEX blob_uses_by_time ON blob_uses (time);
"""

_NEEDS_SWEEP = "REPLACE INTO settings VALUES ('unswept', :seq)"
EFFECTS = {
    **dict.fromkeys(
        ("ledger.created", "ledger.restored", "key.rotated"), "REPLACE INTO settings VALUES ('public-key', :key)"
    ),
    "ledger.upgraded": "INSERT OR IGNORE INTO settings SELECT 'texts-since', :seq WHERE :from < 3 AND :format >= 3",
    "blobs.purged": f"""DELETE FROM blob_uses WHERE time < :before OR subject = :id;
        DELETE FROM blob_uses WHERE seq > :after AND seq <= :until AND work = :work;
        {_NEEDS_SWEEP}""",
    "texts.purged": f"REPLACE INTO settings VALUES ('erased/' || :work, :seq); {_NEEDS_SWEEP}",
    "blobs.swept": "DELETE FROM settings WHERE name = 'unswept' AND value = CAST(:until AS TEXT)",
    "hold.placed": "REPLACE INTO settings VALUES ('hold', :reason)",
    "hold.lifted": "DELETE FROM settings WHERE name = 'hold'",
}
