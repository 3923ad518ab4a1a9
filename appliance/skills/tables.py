"""Query tables for skills, libraries and drafts."""

TABLES = {
    "skills": "name TEXT PRIMARY KEY, skill TEXT, time TEXT",
    "skill_versions": "name TEXT, seq INTEGER, digest TEXT, skill TEXT, time TEXT, actor TEXT, PRIMARY KEY (name, seq)",
    "libraries": "name TEXT PRIMARY KEY, library TEXT, time TEXT",
    "drafts": """id TEXT PRIMARY KEY, run TEXT, author TEXT, time TEXT, state TEXT, skills TEXT, faults TEXT,
        checks TEXT, decided_by TEXT, seq INTEGER""",
}
INDEXES = ""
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
    "work.purged": """UPDATE drafts SET state = iif(decided_by IS NULL, 'purged', state),
        skills = '[]', faults = '[]', checks = '[]' WHERE run = :id""",
}
