"""Query tables for asks and workflows."""

from appliance.work import tables as work

TABLES = {
    "asks": "id TEXT PRIMARY KEY, mode TEXT, harness TEXT, prompt TEXT",
    "replies": 'principal TEXT PRIMARY KEY, id TEXT, outcome TEXT, detail TEXT, "commit" TEXT, turns INTEGER',
    "workflows": 'id TEXT PRIMARY KEY, name TEXT, phase TEXT, "commit" TEXT, last INTEGER',
    "children": """principal TEXT PRIMARY KEY, run TEXT, number INTEGER, key TEXT, label TEXT, phase TEXT, base TEXT,
        state TEXT, detail TEXT""",
    "journal": 'run TEXT, key TEXT, id TEXT, ok INTEGER, "commit" TEXT, tokens INTEGER, PRIMARY KEY (run, key)',
    "questions": """id TEXT PRIMARY KEY, run TEXT, key TEXT, question TEXT, open INTEGER, answer TEXT, by TEXT,
        seq INTEGER""",
}
INDEXES = """
CREATE INDEX children_by_key ON children (run, key);
CREATE INDEX questions_by_key ON questions (run, key);
"""

_FORGET_STEPS = "DELETE FROM journal WHERE run = :id; DELETE FROM questions WHERE run = :id"
EFFECTS = {
    "agent.replied": """INSERT INTO replies VALUES (:actor, :id, :outcome, :detail, :commit, 1)
        ON CONFLICT DO UPDATE SET (id, outcome, detail, "commit", turns) =
            (:id, :outcome, :detail, coalesce(:commit, "commit"), turns + 1)""",
    "ask.started": f"""{work.started("ask", ":prompt")};
        INSERT INTO asks VALUES (:id, :setup ->> 'mode', :setup ->> 'harness', :prompt)""",
    "ask.resumed": work.RESUMED,
    "ask.ended": work.ended(),
    "workflow.saved": "REPLACE INTO settings VALUES ('workflow/' || :name, :script)",
    "workflow.started": f"""{work.started("workflow", ":name")};
        INSERT INTO workflows VALUES (:id, :name, NULL, NULL, :seq)""",
    "workflow.resumed": f"""{work.RESUMED};
        UPDATE workflows SET last = :seq WHERE id = :id;
        DELETE FROM journal WHERE run = :id AND NOT ok AND coalesce(:retry_failed, 1)""",
    "workflow.began": """UPDATE work SET title = coalesce(:name, title) WHERE id = :run;
        UPDATE workflows SET (name, phase, last) = (coalesce(:name, name), NULL, :seq) WHERE id = :run""",
    "workflow.logged": "UPDATE workflows SET phase = :text WHERE id = :run AND :is_phase",
    "workflow.ended": f"""{work.ended()};
        UPDATE workflows SET "commit" = :commit WHERE id = :id;
        UPDATE children SET state = 'cancelled' WHERE run = :id AND state = 'running';
        UPDATE questions SET open = 0 WHERE run = :id""",
    "child.started": "REPLACE INTO children VALUES (:id, :run, :number, :key, :label, :phase, :base, 'running', '')",
    "child.ended": "UPDATE children SET (state, detail) = (:state, :detail) WHERE principal = :id",
    "journal.written": "REPLACE INTO journal VALUES (:run, :key, :id, :ok, :commit, :tokens)",
    "question.asked": "REPLACE INTO questions VALUES (:id, :run, :key, :question, 1, NULL, NULL, :seq)",
    "question.answered": "UPDATE questions SET (open, answer, by) = (0, :answer -> 'value', :actor) WHERE id = :id",
    "work.removed": _FORGET_STEPS,
    "work.purged": f"""{_FORGET_STEPS};
        UPDATE asks SET prompt = '' WHERE id = :id;
        UPDATE replies SET detail = '' WHERE principal GLOB :id || '/*';
        UPDATE workflows SET phase = NULL WHERE id = :id;
        UPDATE children SET (label, phase, detail) = (NULL, NULL, '') WHERE run = :id""",
    # Format 2 had these in place of `work.removed`.
    **dict.fromkeys(("ask.removed", "workflow.removed"), f"{work.REMOVED}; {_FORGET_STEPS}"),
}
