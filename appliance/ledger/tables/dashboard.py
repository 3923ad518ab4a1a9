"""Query tables that keep the dashboard quick however many model calls the ledger holds."""

TABLES = {
    # Where to find the rare events that are listed by kind.
    "landmarks": "seq INTEGER PRIMARY KEY, kind TEXT, run TEXT, principal TEXT, count INTEGER",
    # The totals of `calls`.
    "spend": """principal TEXT, model TEXT, run TEXT, calls INTEGER DEFAULT 0, denied INTEGER DEFAULT 0,
        unpriced INTEGER DEFAULT 0, input INTEGER DEFAULT 0, output INTEGER DEFAULT 0, cache_read INTEGER DEFAULT 0,
        cache_write INTEGER DEFAULT 0, usd REAL DEFAULT 0, PRIMARY KEY (principal, model)""",
}
INDEXES = "CREATE INDEX landmarks_by_kind ON landmarks (kind, run);"

_USAGE = ("input", "output", "cache_read", "cache_write")


def _landmark(kind: str, count: str = "1") -> str:
    return f"INSERT INTO landmarks VALUES (:seq, '{kind}', :run, :actor, {count})"


_COUNTED = ("egress.denied", "package.denied", "door.denied", "submission.refused", "ingress.refused", "access.denied")
EFFECTS = {
    **dict.fromkeys(_COUNTED, _landmark("refusal", ":count")),
    **dict.fromkeys(("change.requested", "bodies.read", "dashboard.entered"), _landmark("account")),
    **dict.fromkeys(("sandbox.refused", "approval.refused"), _landmark("refusal")),
    "sandbox.started": _landmark("sandbox"),
    "turn.started": _landmark("turn"),
    "call.denied": f"""{_landmark("refusal", ":count")};
        INSERT INTO spend (principal, model, run, denied) VALUES (:actor, ifnull(:model, ''), :run, :count)
        ON CONFLICT DO UPDATE SET denied = denied + :count""",
    "call.started": f"""INSERT INTO spend VALUES (:actor, ifnull(:model, ''), :run, 1, 0, :usd IS NULL,
        {", ".join(f"ifnull(:usage ->> '{name}', 0)" for name in _USAGE)}, ifnull(:usd, 0))
        ON CONFLICT DO UPDATE SET
        {", ".join(f"{name} = {name} + excluded.{name}" for name in ("calls", "unpriced", *_USAGE, "usd"))}""",
    # This runs before the call's own row is settled, while that still holds what was reserved.
    "call.ended": f"""UPDATE spend SET usd = spend.usd + ifnull(:usd, 0) - ifnull(reserved.usd, 0),
        unpriced = unpriced + (:usd IS NULL) - (reserved.usd IS NULL),
        {", ".join(f"{n} = spend.{n} + ifnull(:usage ->> '{n}', 0) - ifnull(reserved.{n}, 0)" for n in _USAGE)}
        FROM calls AS reserved
        WHERE reserved.id = :id AND (spend.principal, spend.model) = (reserved.principal, reserved.model)""",
}
