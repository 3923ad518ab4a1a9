"""What a restore does to the query tables."""

TABLES: dict[str, str] = {}
INDEXES = ""
EFFECTS = {
    "ledger.restored": """REPLACE INTO settings VALUES ('public-key', :key);
        INSERT OR IGNORE INTO halts VALUES ('*', :time)""",
}
