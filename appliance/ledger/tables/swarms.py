"""Query tables for swarms."""

TABLES: dict[str, str] = {}
INDEXES = ""
EFFECTS: dict[str, str] = {}
