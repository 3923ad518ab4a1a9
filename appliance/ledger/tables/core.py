"""Query tables for the host, sandboxes, turns, model calls and runs."""

TABLES = {
    "blob_uses": "seq INTEGER, name TEXT, subject TEXT, time TEXT, digest TEXT, PRIMARY KEY (seq, name)",
    "settings": "name TEXT PRIMARY KEY, value TEXT",
    "halts": "scope TEXT PRIMARY KEY, time TEXT",
    "sandboxes": "id TEXT PRIMARY KEY, run TEXT, principal TEXT, role TEXT",
    "runs": """id TEXT PRIMARY KEY, task TEXT, direction TEXT, started TEXT, ended TEXT, reason TEXT,
        seq INTEGER, resumed INTEGER""",
    "attempts": """id TEXT PRIMARY KEY, run TEXT, agent TEXT, "commit" TEXT, base TEXT, title TEXT, time TEXT,
        budget_class TEXT, status TEXT, score REAL, feedback TEXT, separation TEXT, seq INTEGER, graded INTEGER,
        archived INTEGER""",
    "turns": "id TEXT PRIMARY KEY, run TEXT, principal TEXT",
    "agents": """principal TEXT PRIMARY KEY, run TEXT, agent TEXT, island INTEGER, moved_at INTEGER, state TEXT,
        reason TEXT, last_turn TEXT, head TEXT, rewind_to TEXT, rewound INTEGER, heartbeats TEXT""",
    "holdings": 'principal TEXT, "commit" TEXT, PRIMARY KEY (principal, "commit")',
    "shared": """seq INTEGER, number INTEGER, run TEXT, island INTEGER, agent TEXT, kind TEXT, path TEXT, blob TEXT,
        size INTEGER, time TEXT""",
    "mail": "seq INTEGER PRIMARY KEY, recipient TEXT, kind TEXT, text TEXT",
    "stored": "id TEXT PRIMARY KEY, principal TEXT",
    "calls": """id TEXT PRIMARY KEY, time TEXT, run TEXT, principal TEXT, turn TEXT, model TEXT, provider TEXT,
        verdict TEXT, reason TEXT, count INTEGER DEFAULT 1, status INTEGER, estimated INTEGER DEFAULT 0,
        input INTEGER DEFAULT 0, output INTEGER DEFAULT 0, cache_read INTEGER DEFAULT 0,
        cache_write INTEGER DEFAULT 0, usd REAL, seq INTEGER""",
}
INDEXES = """
CREATE INDEX attempts_by_score ON attempts (run, score);
CREATE INDEX attempts_by_commit ON attempts (run, "commit");
CREATE INDEX attempts_by_seq ON attempts (run, seq);
CREATE INDEX agents_by_run ON agents (run);
CREATE INDEX shared_by_island ON shared (run, island, seq);
CREATE INDEX blob_uses_by_subject ON blob_uses (subject);
CREATE INDEX blob_uses_by_time ON blob_uses (time);
CREATE INDEX calls_by_seq ON calls (seq);
CREATE INDEX mail_by_recipient ON mail (recipient);
CREATE INDEX calls_by_principal ON calls (principal);
"""

_USAGE = "input, output, cache_read, cache_write"
_USAGE_VALUES = ", ".join(f"json_extract(:usage, '$.{name}')" for name in _USAGE.split(", "))
_MOVE_HEAD = """UPDATE agents SET head = :commit WHERE principal = :actor;
    INSERT OR IGNORE INTO holdings VALUES (:actor, :commit)"""

EFFECTS = {
    **dict.fromkeys(("ledger.created", "key.rotated"), "REPLACE INTO settings VALUES ('public-key', :key)"),
    "policy.recorded": "INSERT OR IGNORE INTO settings VALUES ('policy/' || :id, :policy)",
    "policy.applied": "REPLACE INTO settings VALUES ('host-policy', :policy)",
    "image.added": "REPLACE INTO settings VALUES ('image/' || :engine || '/' || :name, :image)",
    "environment.built": "REPLACE INTO settings VALUES ('environment/' || :id, :volume)",
    "halt.engaged": "INSERT OR IGNORE INTO halts VALUES (:scope, :time)",
    "halt.released": "DELETE FROM halts WHERE scope = :scope",
    "blobs.purged": """DELETE FROM blob_uses WHERE time < :before OR subject = :id;
        REPLACE INTO settings VALUES ('unswept', :seq)""",
    "blobs.swept": "DELETE FROM settings WHERE name = 'unswept' AND value = CAST(:until AS TEXT)",
    "hold.placed": "REPLACE INTO settings VALUES ('hold', :reason)",
    "hold.lifted": "DELETE FROM settings WHERE name = 'hold'",
    "sandbox.started": "INSERT INTO sandboxes VALUES (:id, :run, :actor, :role)",
    "sandbox.ended": "DELETE FROM sandboxes WHERE id = :id",
    "run.started": """INSERT INTO runs VALUES (:id, :name, :direction, :time, NULL, NULL, :seq, :seq);
        INSERT INTO agents (principal, run, agent, island, state, head)
            SELECT :id || '/' || key, :id, key, value, 'waiting', :seed FROM json_each(:islands)""",
    "run.ended": """UPDATE runs SET ended = :time, reason = :reason WHERE id = :id;
        UPDATE agents SET state = 'stopped' WHERE run = :id;
        UPDATE attempts SET status = 'cancelled' WHERE run = :id AND status = 'pending'""",
    "run.resumed": """UPDATE runs SET ended = NULL, reason = NULL, resumed = :seq WHERE id = :id;
        UPDATE attempts SET archived = 1 WHERE id IN (SELECT value FROM json_each(:archived));
        UPDATE attempts SET status = 'pending' WHERE run = :id AND status = 'cancelled' AND NOT archived;
        UPDATE agents SET state = 'waiting', reason = NULL WHERE run = :id;
        UPDATE agents SET head = :commit, rewind_to = :commit, rewound = :seq
            WHERE run = :id AND agent IN (SELECT value FROM json_each(:rewound));
        INSERT OR IGNORE INTO holdings SELECT :id || '/' || value, :commit FROM json_each(:rewound)""",
    "attempt.submitted": f"""INSERT INTO attempts VALUES
        (:id, :run, :agent, :commit, :base, :title, :time, :budget_class, 'pending', NULL, '', NULL, :seq, NULL, 0);
        {_MOVE_HEAD}""",
    "attempt.graded": """UPDATE attempts SET (budget_class, status, score, feedback, separation, graded) =
        (:budget_class, :status, :score, :feedback, :separation, :seq) WHERE id = :id""",
    "commit.fetched": _MOVE_HEAD,
    "shared.published": """INSERT INTO shared SELECT :seq, key, :run, :island, :agent, value ->> 'kind',
        value ->> 'path', value ->> 'blob', value ->> 'size', :time FROM json_each(:files)""",
    "heartbeats.changed": "UPDATE agents SET heartbeats = :heartbeats WHERE run = :run AND agent = :agent",
    "agents.migrated": """UPDATE agents SET island = value ->> 'destination', moved_at = :at
        FROM json_each(:moves) WHERE run = :run AND agent = value ->> 'agent'""",
    "agent.changed": "UPDATE agents SET state = :state, reason = :reason WHERE principal = :actor",
    "mail.sent": "INSERT INTO mail VALUES (:seq, :to, :kind, :text)",
    "turn.started": """INSERT INTO turns VALUES (:id, :run, :actor);
        UPDATE agents SET state = 'working', reason = NULL, last_turn = :id WHERE principal = :actor""",
    "turn.conversation": "REPLACE INTO settings VALUES ('conversation/' || :actor, :conversation)",
    "turn.ended": """DELETE FROM mail WHERE seq IN (SELECT value FROM json_each(:consumed));
        DELETE FROM turns WHERE id = :id;
        UPDATE agents SET state = 'waiting' WHERE principal = :actor""",
    "call.started": f"""INSERT INTO calls
        (id, time, run, principal, turn, model, provider, verdict, reason, seq, estimated, usd, {_USAGE}) VALUES
        (:id, :time, :run, :actor, :turn, :model, :provider, 'allowed', :rule, :seq, 1, :usd, {_USAGE_VALUES})""",
    "call.ended": f"""UPDATE calls SET (status, estimated, usd, {_USAGE}) =
        (:status, :estimated, :usd, {_USAGE_VALUES}) WHERE id = :id;
        INSERT OR IGNORE INTO stored SELECT value, :actor FROM json_each(:stored)""",
    "call.denied": """INSERT INTO calls (id, time, run, principal, turn, model, verdict, reason, count, status, seq)
        VALUES (:id, :time, :run, :actor, :turn, :model, 'denied', :reason, :count, :status, :seq)""",
}
