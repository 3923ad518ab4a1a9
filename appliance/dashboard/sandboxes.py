"""What the views of sandboxes show: the envelope that each was given, beside what was observed."""

import json
from typing import Any

from appliance.dashboard import audit
from appliance.errors import NotFound
from appliance.ledger.reader import Reader, Row
from appliance.policy.units import parse_size


def _sandbox(story: list[Row]) -> Row:
    started = story[0]
    ended = next((each for each in story if each["type"] == "sandbox.ended"), None)
    place = {"run": started["run"], "principal": started["actor"], "started": started["time"]}
    return {**started["data"], **place, "ended": ended and ended["time"], "ending": ended and ended["data"]}


def listing(ledger: Reader, limit: int) -> Row:
    running = [row["id"] for row in ledger.rows("SELECT id FROM sandboxes ORDER BY rowid")]
    latest = (each["data"]["id"] for each in audit.of_kind(ledger, "sandbox", None, limit + len(running)))
    return {
        "running": [_sandbox(ledger.story(name)) for name in running],
        "ended": [_sandbox(ledger.story(name)) for name in latest if name not in running][:limit],
    }


def one(ledger: Reader, name: str) -> Row:
    story = ledger.story(name)
    if story[0]["type"] != "sandbox.started":
        raise NotFound(f"{name} is not a sandbox")
    found = _sandbox(story)
    policy = json.loads(ledger.setting(f"policy/{found['policy']}") or "")
    envelope = policy[found["role"]]
    return found | {"envelope": envelope, "checks": side_by_side(policy["runtime"], envelope, found["observed"])}


def side_by_side(runtime: str, envelope: Row, seen: Row) -> list[Row]:
    """Attestation decided at launch. This lays its evidence out, and `holds` would show if the two ever parted."""
    limits, pod = envelope["limits"], seen.get("pod")
    seen = seen | ({**pod, "self_reported": [*seen["self_reported"], *pod]} if pod else {})

    def check(field: str, wanted: Any, holds: bool | None = None) -> Row:
        return {
            "field": field,
            "wanted": wanted,
            "found": seen[field],
            "holds": seen[field] == wanted if holds is None else holds,
            "self_reported": field in seen["self_reported"],
        }

    def within(field: str, limit: float, slack: float = 0) -> Row:
        return check(field, limit, seen[field] is not None and seen[field] <= limit + slack)

    return [
        check("runtime", runtime, seen["runtime"] in (runtime, "runsc")),
        check("uid", "not root", seen["uid"] != 0),
        check("capabilities", 0),
        check("no_new_privs", True),
        check("seccomp", True),
        check("shared_namespaces", []),
        # A pod has a network, which it must be unable to use.
        *([check("open_ways", [])] if pod else [check("links", ["lo"]), check("routes", [])]),
        within("cpus", limits["cpus"], 0.001),
        within("memory", parse_size(limits["memory"])),
        check("swap", 0),
        within("pids", limits["pids"]),
    ]
