"""Query tables for skills, requests and workflows."""

TABLES: dict[str, str] = {}
INDEXES = ""
EFFECTS: dict[str, str] = {}
