"""What a restore, and the use and freeing of disk space, do to the query tables."""

TABLES: dict[str, str] = {}
INDEXES = ""
EFFECTS = {
    "ledger.restored": """REPLACE INTO settings VALUES ('public-key', :key);
        INSERT OR IGNORE INTO halts VALUES ('*', :time)""",
    "disk.charged": "REPLACE INTO settings VALUES ('stored/volumes/' || :volume, :total)",
    "garbage.collected": "DELETE FROM settings WHERE name IN (SELECT 'stored/' || value FROM json_each(:paths))",
}
