"""Query tables for runs, their agents, attempts and shared notes."""

from appliance.work import tables as work

TABLES = {
    "runs": "id TEXT PRIMARY KEY, task TEXT, direction TEXT, seed TEXT",
    "attempts": """id TEXT PRIMARY KEY, run TEXT, agent TEXT, "commit" TEXT, base TEXT, title TEXT, time TEXT,
        budget_class TEXT, status TEXT, score REAL, feedback TEXT, separation TEXT, seq INTEGER, graded INTEGER,
        archived INTEGER""",
    "agents": """principal TEXT PRIMARY KEY, run TEXT, agent TEXT, island INTEGER, moved_at INTEGER, state TEXT,
        reason TEXT, last_turn TEXT, head TEXT, rewind_to TEXT, rewound INTEGER, heartbeats TEXT""",
    "holdings": 'principal TEXT, "commit" TEXT, PRIMARY KEY (principal, "commit")',
    "shared": """seq INTEGER, number INTEGER, run TEXT, island INTEGER, agent TEXT, kind TEXT, path TEXT, blob TEXT,
        size INTEGER, time TEXT""",
}
INDEXES = """
CREATE INDEX attempts_by_score ON attempts (run, score);
CREATE INDEX attempts_by_commit ON attempts (run, "commit");
CREATE INDEX attempts_by_seq ON attempts (run, seq);
CREATE INDEX agents_by_run ON agents (run);
CREATE INDEX shared_by_island ON shared (run, island, seq);
"""

_STATE = "iif(:reason IN ('stopped', 'failed'), :reason, 'completed')"
_MOVE_HEAD = """UPDATE agents SET head = :commit WHERE principal = :actor;
    INSERT OR IGNORE INTO holdings VALUES (:actor, :commit)"""

EFFECTS = {
    "run.started": f"""{work.started("run", ":name")};
        INSERT INTO runs VALUES (:id, :name, :direction, :seed);
        INSERT INTO agents (principal, run, agent, island, state, head)
            SELECT :id || '/' || key, :id, key, value, 'waiting', :seed FROM json_each(:islands)""",
    "run.ended": f"""{work.ended(_STATE, code=":reason")};
        UPDATE agents SET state = 'stopped' WHERE run = :id;
        UPDATE attempts SET status = 'cancelled' WHERE run = :id AND status = 'pending'""",
    "run.resumed": f"""{work.RESUMED};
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
    "turn.started": "UPDATE agents SET state = 'working', reason = NULL, last_turn = :id WHERE principal = :actor",
    "turn.ended": "UPDATE agents SET state = 'waiting' WHERE principal = :actor",
    "work.purged": """UPDATE attempts SET title = '', feedback = '' WHERE run = :id;
        UPDATE agents SET reason = NULL, heartbeats = NULL WHERE run = :id;
        DELETE FROM shared WHERE run = :id""",
}
