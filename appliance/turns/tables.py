"""Query tables for turns in progress, and for mail that no turn has consumed."""

TABLES = {
    "turns": "id TEXT PRIMARY KEY, run TEXT, principal TEXT",
    "mail": "seq INTEGER PRIMARY KEY, recipient TEXT, kind TEXT, text TEXT, deliveries INTEGER",
}
INDEXES = "CREATE INDEX mail_by_recipient ON mail (recipient);"


def drop_mail(scope: str) -> str:
    """Return a statement that empties every mailbox within a scope, which is given as an SQL expression."""
    return f"DELETE FROM mail WHERE recipient GLOB {scope} || '/*'"


_DELIVER = "UPDATE mail SET deliveries = deliveries + 1 WHERE seq IN (SELECT value FROM json_each(:mail))"
EFFECTS = {
    "mail.sent": "INSERT INTO mail VALUES (:seq, :to, :kind, :text, 0)",
    "turn.started": f"INSERT INTO turns VALUES (:id, :run, :actor); {_DELIVER}",
    "turn.mailed": _DELIVER,
    "turn.conversation": "REPLACE INTO settings VALUES ('conversation/' || :actor, :conversation)",
    "turn.ended": """DELETE FROM mail WHERE seq IN (SELECT value FROM json_each(:consumed));
        UPDATE mail SET deliveries = deliveries - 1 WHERE seq IN (SELECT value FROM json_each(:unread));
        DELETE FROM turns WHERE id = :id""",
}
