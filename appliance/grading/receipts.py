"""What a receipt says of a score."""

import hashlib
import json
from typing import Any

from appliance.errors import BadInput, Failure
from appliance.gateway import calls
from appliance.ledger.reader import Reader

PREDICATE = "urn:sandbox-appliance:score:v1"


def subject(ledger: Reader, name: str) -> dict[str, Any]:
    """Return what the ledger says of one score."""
    story = {event["type"]: event for event in ledger.story(name)}
    if "attempt.submitted" not in story:
        raise BadInput(f"{name} is not an attempt or a Revision")
    submitted = story["attempt.submitted"]
    graded = story.get("attempt.graded")
    if not graded or graded["data"]["score"] is None:
        raise Failure(f"{name} has no score to attest")
    run = submitted["run"]
    result = graded["data"]
    if ledger.setting(f"erased/{run}"):
        raise Failure(f"{run} has been purged, and with it the grader's settings that a receipt names")
    task = ledger.story(run)[0]["data"]["task"]
    grader = ledger.story(result["sandboxes"][0])[0]["data"]
    return {
        "attempt": result["id"],
        "run": run,
        "task": task["config"]["task"]["name"],
        **{key: submitted["data"][key] for key in ("agent", "commit")},
        **{key: result[key] for key in ("score", "separation", "budget_class")},
        "direction": task["config"]["grader"]["direction"],
        "engine": grader["engine"],
        "runtime": grader["observed"]["runtime"],
        "self_reported": grader["observed"]["self_reported"],
        "digests": {
            "checkout": result["checkout"],
            "grader": task["digests"]["grader"],
            "grader_config": hashlib.sha256(json.dumps(task["config"]["grader"], sort_keys=True).encode()).hexdigest(),
            "private": task["digests"]["private"],
            "image": grader["image"].removeprefix("sha256:"),
            "policy": grader["policy"],
        },
        "ledger": {
            "event": graded["seq"],
            "model_calls": calls.made_before(ledger, submitted["actor"], submitted["seq"]),
            "checkpoint": ledger.checkpoint(),
        },
    }
