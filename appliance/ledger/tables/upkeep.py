"""Query tables for backups and published checkpoints."""

TABLES: dict[str, str] = {}
INDEXES = ""
EFFECTS: dict[str, str] = {}
