"""Where the ledger notes the environments that have been built."""

TABLES: dict[str, str] = {}
INDEXES = ""
EFFECTS = {"environment.built": "REPLACE INTO settings VALUES ('environment/' || :id, :volume)"}
