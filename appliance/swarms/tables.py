"""Query tables for swarms. An event's `run` is its swarm, and its `scope` is `main` or a Fork."""

from appliance.turns.tables import drop_mail
from appliance.work import tables as work

TABLES = {
    "swarms": "id TEXT PRIMARY KEY, seq INTEGER, owner TEXT, revision TEXT, statement TEXT, port INTEGER",
    "forks": "id TEXT PRIMARY KEY, swarm TEXT, status TEXT, frontier INTEGER, seq INTEGER, decided TEXT",
    "swarm_events": "seq INTEGER PRIMARY KEY, swarm TEXT, scope TEXT, id TEXT, type TEXT, ref TEXT",
    "swarm_heads": 'swarm TEXT, name TEXT, scope TEXT, "commit" TEXT, PRIMARY KEY (swarm, scope, name)',
    "swarm_concerns": "swarm TEXT, seq INTEGER, agent TEXT",
    "exchanges": "origin TEXT PRIMARY KEY, messages INTEGER",
    # The plugin commands that an agent has run since the last of its turns that consumed its mail.
    "plugin_calls": "id TEXT PRIMARY KEY, principal TEXT, key TEXT, seq INTEGER, answered INTEGER",
}
INDEXES = """
CREATE INDEX swarm_events_by_scope ON swarm_events (swarm, scope);
CREATE INDEX swarm_events_by_type ON swarm_events (swarm, type);
CREATE INDEX swarm_events_by_ref ON swarm_events (swarm, ref) WHERE ref IS NOT NULL;
CREATE INDEX swarm_events_by_id ON swarm_events (swarm, id);
CREATE INDEX swarm_events_by_swarm ON swarm_events (swarm);
CREATE INDEX swarm_concerns_by_agent ON swarm_concerns (swarm, agent, seq);
CREATE INDEX plugin_calls_by_key ON plugin_calls (principal, key);
"""

_ADVANCE = "UPDATE forks SET frontier = :seq WHERE id = :scope"
# What a Fork's page shows depends on Main and on the plugins' secrets too, so a change to either moves every frontier.
_ADVANCE_ALL = "UPDATE forks SET frontier = :seq WHERE swarm = :run AND status = 'open' AND :version >= 2"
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
            *("plugin.workspace.initialized", "plugin.workspace.restored", "swarm.commits.kept"),
        ),
        _ADVANCE,
    ),
    "swarm.fork.created": f"""INSERT INTO forks VALUES (:id, :run, 'open', :seq, :seq, NULL);
        {_HEADS.format("agent", "agentHeads")}""",
    "swarm.signature.recorded": "",  # it must not move the frontier that it signs
    "swarm.decision.recorded": f"""UPDATE forks SET (status, decided) = (:verdict, :time) WHERE id = :forkId;
        {drop_mail(":run || '/' || :forkId")}""",
    "swarm.revision.activated": f"""UPDATE swarms SET revision = :id, statement = :digest WHERE id = :run;
        DELETE FROM swarm_heads WHERE swarm = :run AND scope = :scope;
        {_HEADS.format("agent", "workspaceHeads")};
        {_HEADS.format("plugin", "draftHeads")};
        {_ADVANCE_ALL}""",
}
EFFECTS = {
    **{
        event_type: f"""INSERT INTO swarm_events VALUES (:seq, :run, :scope, :id, '{event_type}', :ref);
            INSERT INTO swarm_concerns SELECT :run, :seq, value FROM json_each(:concerns); {effect}"""
        for event_type, effect in _JOURNAL.items()
    },
    "swarm.created": f"""{work.started("swarm", ":description")};
        INSERT INTO swarms VALUES (:id, :seq, :owner, NULL, NULL, NULL)""",
    "swarm.stopped": work.ended("coalesce(:state, 'stopped')", detail="coalesce(:detail, '')"),
    "swarm.resumed": work.RESUMED,
    "swarm.listening": "UPDATE swarms SET port = :port WHERE id = :id",
    "plugin.secret.changed": _ADVANCE_ALL,
    "plugin.called": "INSERT INTO plugin_calls SELECT :id, :actor, :key, :seq, NULL WHERE :version >= 2",
    "plugin.answered": "UPDATE plugin_calls SET answered = :seq WHERE id = :id",
    "turn.ended": "DELETE FROM plugin_calls WHERE principal = :actor AND json_array_length(:consumed)",
    "work.purged": "DELETE FROM plugin_calls WHERE principal GLOB :id || '/*'",
}
