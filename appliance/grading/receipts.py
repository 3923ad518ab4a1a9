"""Receipts: an in-toto statement in a DSSE envelope, bundled so that cosign can check it offline."""

import hashlib
import json
from base64 import b64encode
from typing import Any

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.errors import BadInput, Failure
from appliance.ledger import keys
from appliance.ledger.reader import Reader

PREDICATE = "urn:sandbox-appliance:score:v1"
PAYLOAD_TYPE = "application/vnd.in-toto+json"


def subject(ledger: Reader, name: str) -> dict[str, Any]:
    """What the ledger says of one score."""
    story = {event["type"]: event for event in ledger.story(name)}
    if "attempt.submitted" not in story:
        raise BadInput(f"{name} is not an attempt")
    submitted, graded = story["attempt.submitted"], story.get("attempt.graded")
    if not graded or graded["data"]["score"] is None:
        raise Failure(f"{name} has no score to attest")
    run, result = submitted["run"], graded["data"]
    task = ledger.story(run)[0]["data"]["task"]
    grader = ledger.story(result["sandboxes"][0])[0]["data"]
    calls = "SELECT count(*) AS count, max(seq) AS last_event FROM calls WHERE principal = ? AND seq < ?"
    return {
        "attempt": result["id"],
        "run": run,
        "task": task["config"]["task"]["name"],
        **{key: submitted["data"][key] for key in ("agent", "commit")},
        **{key: result[key] for key in ("score", "separation", "budget_class")},
        "direction": task["config"]["grader"]["direction"],
        "engine": grader["engine"],
        "runtime": grader["observed"]["runtime"],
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
            "model_calls": ledger.row(calls, submitted["actor"], submitted["seq"]),
            "checkpoint": ledger.checkpoint(),
        },
    }


def bundle(facts: dict[str, Any], key: Ed25519PrivateKey) -> dict[str, str]:
    """The receipt's files, by name."""
    document = rfc8785.dumps(facts)
    statement = rfc8785.dumps(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": "subject.json", "digest": {"sha256": hashlib.sha256(document).hexdigest()}}],
            "predicateType": PREDICATE,
            "predicate": facts,
        }
    )
    signature = key.sign(b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(statement), statement))
    sigstore = {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {
            "publicKey": {"hint": b64encode(hashlib.sha256(keys.to_der(key.public_key())).digest()).decode()}
        },
        "dsseEnvelope": {
            "payload": b64encode(statement).decode(),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{"sig": b64encode(signature).decode()}],
        },
    }
    return {
        "subject.json": document.decode(),
        "appliance.sigstore.json": json.dumps(sigstore),
        "appliance.pub": keys.to_pem(key.public_key()),
    }
