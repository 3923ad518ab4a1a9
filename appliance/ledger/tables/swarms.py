"""Query tables for swarms. An event's `run` is its swarm, and its `scope` is `main` or a Fork."""

TABLES = {
    "swarms": """id TEXT PRIMARY KEY, seq INTEGER, owner TEXT, revision TEXT, statement TEXT, stopped INTEGER,
        port INTEGER""",
    "forks": "id TEXT PRIMARY KEY, swarm TEXT, status TEXT, frontier INTEGER, seq INTEGER",
    "swarm_events": "seq INTEGER PRIMARY KEY, swarm TEXT, scope TEXT, id TEXT, type TEXT, ref TEXT",
    "swarm_heads": 'swarm TEXT, name TEXT, scope TEXT, "commit" TEXT, PRIMARY KEY (swarm, scope, name)',
    "swarm_concerns": "swarm TEXT, seq INTEGER, agent TEXT",
    "exchanges": "origin TEXT PRIMARY KEY, messages INTEGER",
}
INDEXES = """
CREATE INDEX swarm_events_by_scope ON swarm_events (swarm, scope);
CREATE INDEX swarm_events_by_type ON swarm_events (swarm, type);
CREATE INDEX swarm_events_by_ref ON swarm_events (swarm, ref) WHERE ref IS NOT NULL;
CREATE INDEX swarm_events_by_id ON swarm_events (swarm, id);
CREATE INDEX swarm_events_by_swarm ON swarm_events (swarm);
CREATE INDEX swarm_concerns_by_agent ON swarm_concerns (swarm, agent, seq);
"""

_ADVANCE = "UPDATE forks SET frontier = :seq WHERE id = :scope"
_HEADS = "INSERT INTO swarm_heads SELECT :run, '{}/' || key, :scope, value FROM json_each(:{})"
_MOVE = _ADVANCE + "; REPLACE INTO swarm_heads VALUES (:run, '{0}/' || :{0}Id, :scope, :commit)"

_JOURNAL = {
    "communication.sent": f"""{_ADVANCE};
        INSERT INTO exchanges SELECT :origin, json_array_length(:to) WHERE :origin != :id
            ON CONFLICT DO UPDATE SET messages = messages + excluded.messages""",
    "agent.workspace.committed": _MOVE.format("agent"),
    "plugin.workspace.committed": _MOVE.format("plugin"),
    **dict.fromkeys(
        (
            *("agent.turn.recorded", "swarm.revision.proposed", "swarm.test.recorded", "swarm.limited"),
            *("agent.workspace.initialized", "agent.workspace.restored", "agent.workspace.reapplied"),
            *("plugin.workspace.initialized", "plugin.workspace.restored"),
        ),
        _ADVANCE,
    ),
    "swarm.fork.created": f"""INSERT INTO forks VALUES (:id, :run, 'open', :seq, :seq);
        {_HEADS.format("agent", "agentHeads")}""",
    "swarm.signature.recorded": "",  # it must not move the frontier that it signs
    "swarm.decision.recorded": """UPDATE forks SET status = :verdict WHERE id = :forkId;
        DELETE FROM mail WHERE recipient GLOB :run || '/' || :forkId || '/*'""",
    "swarm.revision.activated": f"""UPDATE swarms SET revision = :id, statement = :digest WHERE id = :run;
        DELETE FROM swarm_heads WHERE swarm = :run AND scope = :scope;
        {_HEADS.format("agent", "workspaceHeads")};
        {_HEADS.format("plugin", "draftHeads")}""",
}
EFFECTS = {
    **{
        kind: f"""INSERT INTO swarm_events VALUES (:seq, :run, :scope, :id, '{kind}', :ref);
            INSERT INTO swarm_concerns SELECT :run, :seq, value FROM json_each(:concerns); {effect}"""
        for kind, effect in _JOURNAL.items()
    },
    "swarm.created": "INSERT INTO swarms VALUES (:id, :seq, :owner, NULL, NULL, 0, NULL)",
    "swarm.stopped": "UPDATE swarms SET stopped = 1 WHERE id = :id",
    "swarm.resumed": "UPDATE swarms SET stopped = 0 WHERE id = :id",
    "swarm.listening": "UPDATE swarms SET port = :port WHERE id = :id",
}
