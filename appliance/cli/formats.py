"""Model calls for other tools: JSON Lines, CSV and OCSF."""

import csv
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from appliance.cli import output
from appliance.gateway.tables import USAGE

Call = dict[str, Any]
CSV_COLUMNS = (
    "id",
    "time",
    "run",
    "principal",
    "turn",
    "model",
    "provider",
    "verdict",
    "reason",
    "count",
    "status",
    *USAGE,
    "usd",
    "estimated",
)
OCSF_VERSION, API_ACTIVITY, CREATE = "1.3.0", 6003, 1


def write_jsonl(calls: Iterable[Call]) -> None:
    for call in calls:
        output.emit(call)


def write_csv(calls: Iterable[Call]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(CSV_COLUMNS)
    for call in calls:
        writer.writerow(_inert((call | call["usage"])[column]) for column in CSV_COLUMNS)
        sys.stdout.flush()


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that begins like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + output.safe(value)


def to_ocsf(call: Call) -> dict[str, Any]:
    """An API Activity event."""
    allowed = call["verdict"] == "allowed"
    return {
        "category_uid": API_ACTIVITY // 1000,
        "class_uid": API_ACTIVITY,
        "activity_id": CREATE,
        "type_uid": API_ACTIVITY * 100 + CREATE,
        "time": round(datetime.fromisoformat(call["time"]).timestamp() * 1000),
        "severity_id": 1 if allowed else 3,
        "status_id": 0 if call["status"] is None else 1 if call["status"] < 300 else 2,
        "status_detail": call["reason"],
        "count": call["count"],
        "metadata": {
            "version": OCSF_VERSION,
            "product": {"name": "sandbox-appliance", "vendor_name": "sandbox-appliance"},
            "uid": call["id"],
            "sequence": call["seq"],
        },
        "actor": {"user": {"uid": call["principal"], "name": call["principal"]}},
        "src_endpoint": {"name": call["principal"]},
        "api": {
            "operation": "model call",
            "service": {"name": call["provider"] or "gateway"},
            "request": {"uid": call["id"]},
        },
        "resources": [{"type": "model", "name": call["model"]}] if call["model"] else [],
        "unmapped": {key: call[key] for key in ("verdict", "run", "turn", "usage", "usd", "estimated")},
    }


def write_ocsf(calls: Iterable[Call]) -> None:
    write_jsonl(map(to_ocsf, calls))


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "ocsf": write_ocsf}
