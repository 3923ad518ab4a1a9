"""Where to find the rare events that the dashboard lists by kind, however many model calls the ledger holds."""

TABLES = {"landmarks": "seq INTEGER PRIMARY KEY, kind TEXT, run TEXT, principal TEXT, count INTEGER"}
INDEXES = "CREATE INDEX landmarks_by_kind ON landmarks (kind, run);"


def _landmark(kind: str, count: str = "1") -> str:
    return f"INSERT INTO landmarks VALUES (:seq, '{kind}', :run, :actor, {count})"


_COUNTED_REFUSALS = (
    *("call.denied", "egress.denied", "package.denied", "door.denied"),
    *("submission.refused", "ingress.refused", "access.denied"),
)
EFFECTS = {
    **dict.fromkeys(_COUNTED_REFUSALS, _landmark("refusal", ":count")),
    **dict.fromkeys(("sandbox.refused", "approval.refused"), _landmark("refusal")),
    **dict.fromkeys(("change.requested", "bodies.read", "dashboard.entered"), _landmark("account")),
    "sandbox.started": _landmark("sandbox"),
    "turn.started": _landmark("turn"),
}
