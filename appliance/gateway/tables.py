"""Query tables for model calls."""

USAGE = ("input", "output", "cache_read", "cache_write")

TABLES = {
    "calls": """id TEXT PRIMARY KEY, time TEXT, run TEXT, principal TEXT, turn TEXT, model TEXT, provider TEXT,
        verdict TEXT, reason TEXT, count INTEGER DEFAULT 1, status INTEGER, estimated INTEGER DEFAULT 0,
        input INTEGER DEFAULT 0, output INTEGER DEFAULT 0, cache_read INTEGER DEFAULT 0,
        cache_write INTEGER DEFAULT 0, usd REAL, seq INTEGER""",
    # The totals of `calls`.
    "spend": """principal TEXT, model TEXT, run TEXT, calls INTEGER DEFAULT 0, denied INTEGER DEFAULT 0,
        unpriced INTEGER DEFAULT 0, input INTEGER DEFAULT 0, output INTEGER DEFAULT 0, cache_read INTEGER DEFAULT 0,
        cache_write INTEGER DEFAULT 0, usd REAL DEFAULT 0, PRIMARY KEY (principal, model)""",
    # Whose each answer is that a provider may have stored.
    "stored": "id TEXT PRIMARY KEY, principal TEXT",
}
INDEXES = """
CREATE INDEX calls_by_seq ON calls (seq);
CREATE INDEX calls_by_principal ON calls (principal);
"""

_COLUMNS = ", ".join(USAGE)
_VALUES = ", ".join(f":usage ->> '{name}'" for name in USAGE)
_ADD_TO_SPEND = ", ".join(f"{name} = {name} + excluded.{name}" for name in ("calls", "unpriced", *USAGE, "usd"))
_CORRECT_SPEND = ", ".join(f"{name} = spend.{name} + (:usage ->> '{name}') - reserved.{name}" for name in USAGE)

EFFECTS = {
    "call.started": f"""INSERT INTO calls
            (id, time, run, principal, turn, model, provider, verdict, reason, seq, estimated, usd, {_COLUMNS}) VALUES
            (:id, :time, :run, :actor, :turn, :model, :provider, 'allowed', :rule, :seq, 1, :usd, {_VALUES});
        INSERT INTO spend VALUES (:actor, ifnull(:model, ''), :run, 1, 0, :usd IS NULL, {_VALUES}, ifnull(:usd, 0))
            ON CONFLICT DO UPDATE SET {_ADD_TO_SPEND}""",
    # The totals come first, while the call's own row still holds what was reserved.
    "call.ended": f"""UPDATE spend SET usd = spend.usd + ifnull(:usd, 0) - ifnull(reserved.usd, 0),
            unpriced = unpriced + (:usd IS NULL) - (reserved.usd IS NULL), {_CORRECT_SPEND}
            FROM calls AS reserved
            WHERE reserved.id = :id AND (spend.principal, spend.model) = (reserved.principal, reserved.model);
        UPDATE calls SET (status, estimated, usd, {_COLUMNS}) = (:status, :estimated, :usd, {_VALUES}) WHERE id = :id;
        INSERT OR IGNORE INTO stored SELECT value, :actor FROM json_each(:stored)""",
    "call.denied": """INSERT INTO calls (id, time, run, principal, turn, model, verdict, reason, count, status, seq)
            VALUES (:id, :time, :run, :actor, :turn, :model, 'denied', :reason, :count, :status, :seq);
        INSERT INTO spend (principal, model, run, denied) VALUES (:actor, ifnull(:model, ''), :run, :count)
            ON CONFLICT DO UPDATE SET denied = denied + :count""",
}
