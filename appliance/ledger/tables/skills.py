"""Query tables for skills, requests and workflows."""

TABLES = {
    "skills": "name TEXT PRIMARY KEY, skill TEXT, time TEXT",
    "skill_versions": "name TEXT, seq INTEGER, digest TEXT, skill TEXT, time TEXT, actor TEXT, PRIMARY KEY (name, seq)",
    "libraries": "name TEXT PRIMARY KEY, library TEXT, time TEXT",
    "drafts": """id TEXT PRIMARY KEY, run TEXT, author TEXT, time TEXT, state TEXT, skills TEXT, faults TEXT,
        checks TEXT, decided_by TEXT, seq INTEGER""",
    "asks": """id TEXT PRIMARY KEY, mode TEXT, harness TEXT, prompt TEXT, state TEXT, detail TEXT, started TEXT,
        ended TEXT, planned INTEGER""",
    "replies": 'principal TEXT PRIMARY KEY, id TEXT, outcome TEXT, detail TEXT, "commit" TEXT, turns INTEGER',
    "workflows": """id TEXT PRIMARY KEY, name TEXT, state TEXT, code TEXT, detail TEXT, phase TEXT, started TEXT,
        ended TEXT, "commit" TEXT, planned INTEGER, last INTEGER""",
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

EFFECTS = {
    "skills.changed": """DELETE FROM skills WHERE name IN (SELECT value FROM json_each(:removed));
        REPLACE INTO skills SELECT value ->> 'name', value, :time FROM json_each(:added);
        INSERT INTO skill_versions SELECT value, :seq, NULL, NULL, :time, :actor FROM json_each(:removed);
        INSERT INTO skill_versions
            SELECT value ->> 'name', :seq, value ->> 'digest', value, :time, :actor FROM json_each(:added)""",
    "router.switched": "REPLACE INTO settings VALUES ('skill-router', :enabled)",
    "library.installed": "REPLACE INTO libraries VALUES (:library ->> 'name', :library, :time)",
    "library.removed": "DELETE FROM libraries WHERE name = :name",
    "draft.submitted": """UPDATE drafts SET state = 'superseded' WHERE author = :actor AND decided_by IS NULL;
        INSERT INTO drafts VALUES (:id, :run, :actor, :time, iif(json_array_length(:faults), 'invalid', 'unchecked'),
            :skills, :faults, '[]', NULL, :seq)""",
    "draft.checked": """UPDATE drafts SET state = iif(:passed, 'ready', 'failed'), checks = :checks
        WHERE id = :id AND state IN ('unchecked', 'failed', 'ready')""",
    "draft.approved": "UPDATE drafts SET state = 'approved', decided_by = :actor WHERE id = :id",
    "draft.rejected": "UPDATE drafts SET state = 'rejected', decided_by = :actor WHERE id = :id",
    "agent.replied": """INSERT INTO replies VALUES (:actor, :id, :outcome, :detail, :commit, 1)
        ON CONFLICT DO UPDATE SET (id, outcome, detail, "commit", turns) =
            (:id, :outcome, :detail, coalesce(:commit, "commit"), turns + 1)""",
    "ask.started": """INSERT INTO asks VALUES
        (:id, :setup ->> 'mode', :setup ->> 'harness', :prompt, 'running', '', :time, NULL, :seq)""",
    "ask.resumed": "UPDATE asks SET (state, detail, ended, planned) = ('running', '', NULL, :seq) WHERE id = :id",
    "ask.ended": "UPDATE asks SET (state, detail, ended) = (:state, :detail, :time) WHERE id = :id",
    "ask.removed": "DELETE FROM asks WHERE id = :id; DELETE FROM mail WHERE recipient GLOB :id || '/*'",
    "workflow.saved": "REPLACE INTO settings VALUES ('workflow/' || :name, :script)",
    "workflow.started": """INSERT INTO workflows VALUES
        (:id, :name, 'running', NULL, '', NULL, :time, NULL, NULL, :seq, :seq)""",
    "workflow.resumed": """UPDATE workflows SET (state, code, detail, ended, planned, last) =
            ('running', NULL, '', NULL, :seq, :seq) WHERE id = :id;
        DELETE FROM journal WHERE run = :id AND NOT ok""",
    "workflow.began": "UPDATE workflows SET (name, phase, last) = (coalesce(:name, name), NULL, :seq) WHERE id = :run",
    "workflow.logged": "UPDATE workflows SET phase = :text WHERE id = :run AND :is_phase",
    "workflow.ended": """UPDATE workflows SET (state, code, detail, ended, "commit") =
            (:state, :code, :detail, :time, :commit) WHERE id = :id;
        UPDATE children SET state = 'cancelled' WHERE run = :id AND state = 'running';
        UPDATE questions SET open = 0 WHERE run = :id""",
    "workflow.removed": """DELETE FROM workflows WHERE id = :id; DELETE FROM children WHERE run = :id;
        DELETE FROM journal WHERE run = :id; DELETE FROM questions WHERE run = :id;
        DELETE FROM mail WHERE recipient GLOB :id || '/*'""",
    "child.started": "REPLACE INTO children VALUES (:id, :run, :number, :key, :label, :phase, :base, 'running', '')",
    "child.ended": "UPDATE children SET (state, detail) = (:state, :detail) WHERE principal = :id",
    "journal.written": "REPLACE INTO journal VALUES (:run, :key, :id, :ok, :commit, :tokens)",
    "question.asked": "REPLACE INTO questions VALUES (:id, :run, :key, :question, 1, NULL, NULL, :seq)",
    "question.answered": "UPDATE questions SET (open, answer, by) = (0, :answer -> 'value', :actor) WHERE id = :id",
}
