"""Query tables for sandboxes, policies, halts and images."""

TABLES = {
    "halts": "scope TEXT PRIMARY KEY, time TEXT",
    "sandboxes": "id TEXT PRIMARY KEY, run TEXT, principal TEXT, role TEXT",
}
INDEXES = ""
EFFECTS = {
    "policy.recorded": "INSERT OR IGNORE INTO settings VALUES ('policy/' || :id, :policy)",
    "policy.applied": "REPLACE INTO settings VALUES ('host-policy', :policy)",
    "image.added": "REPLACE INTO settings VALUES ('image/' || :engine || '/' || :name, :image)",
    "halt.engaged": "INSERT OR IGNORE INTO halts VALUES (:scope, :time)",
    "halt.released": "DELETE FROM halts WHERE scope = :scope",
    "ledger.restored": "INSERT OR IGNORE INTO halts VALUES ('*', :time)",
    "sandbox.started": "INSERT INTO sandboxes VALUES (:id, :run, :actor, :role)",
    "sandbox.ended": "DELETE FROM sandboxes WHERE id = :id",
    "disk.charged": "REPLACE INTO settings VALUES ('stored/volumes/' || :volume, :total)",
}
