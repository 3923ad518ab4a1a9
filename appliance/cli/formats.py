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
OCSF_VERSION = "1.3.0"
API_ACTIVITY = 6003
CREATE = 1
STATUS_UNKNOWN = 0
STATUS_SUCCESS = 1
STATUS_FAILURE = 2


def write_jsonl(calls: Iterable[Call]) -> None:
    for call in calls:
        output.emit(call)


def write_csv(calls: Iterable[Call]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(CSV_COLUMNS)
    for call in calls:
        writer.writerow(_escape_formula((call | call["usage"])[column]) for column in CSV_COLUMNS)
        sys.stdout.flush()


def _escape_formula(value: object) -> object:
    """Quote a cell that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + output.safe(value)
    return output.safe(value)


def _ocsf_status(http_status: int | None) -> int:
    if http_status is None:
        return STATUS_UNKNOWN
    return STATUS_SUCCESS if http_status < 300 else STATUS_FAILURE


def to_ocsf(call: Call) -> dict[str, Any]:
    """Return the call as an OCSF API Activity event."""
    allowed = call["verdict"] == "allowed"
    return {
        "category_uid": API_ACTIVITY // 1000,
        "class_uid": API_ACTIVITY,
        "activity_id": CREATE,
        "type_uid": API_ACTIVITY * 100 + CREATE,
        "time": round(datetime.fromisoformat(call["time"]).timestamp() * 1000),
        "severity_id": 1 if allowed else 3,
        "status_id": _ocsf_status(call["status"]),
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
