"""What makes a Revision valid. The supervisor checks this before it records one, and the verifier for all of them.

1. Its id and digest are those of its statement, and the statement names this swarm and the active Revision.
2. The statement's checkpoint is this log's, and covers the Fork that was inspected.
3. Enough different approvers, listed at that time, signed exactly that statement.
4. The log's key countersigned the statement and those signatures.
"""

import hashlib
import json
import sqlite3
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from appliance.ledger import keys, sshsig
from appliance.ledger.attestation import Attestation
from appliance.ledger.checkpoint import Checkpoint

PREDICATE = "urn:sandbox-appliance:revision:v1"
ACTIVATED = "swarm.revision.activated"


def digest(statement: Mapping[str, Any]) -> str:
    return hashlib.sha256(rfc8785.dumps(statement)).hexdigest()


def name(statement: Mapping[str, Any]) -> str:
    return f"revision-{digest(statement)[:12]}"


def attestation(revision: Mapping[str, Any]) -> Attestation:
    return Attestation(PREDICATE, {key: revision[key] for key in ("id", "statement", "approvals")})


@dataclass(frozen=True)
class Quorum:
    names: Mapping[str, str]
    """Approvers' names by key. One person may have several keys, and counts once."""
    needed: int

    @classmethod
    def of(cls, database: sqlite3.Connection, swarm: str) -> Self:
        """Return the host policy's approvers or, if it lists none, whoever created the swarm."""
        found = database.execute("SELECT value FROM settings WHERE name = 'host-policy'").fetchall()
        host = json.loads(found[0][0]) if found else {}
        [(owner,)] = database.execute("SELECT owner FROM swarms WHERE id = ?", (swarm,))
        approvers = host.get("approvers") or [json.loads(owner)]
        return cls({" ".join(each["key"].split()[:2]): each["name"] for each in approvers}, host.get("approvals", 1))

    def approver(self, signature: str, statement: Mapping[str, Any]) -> str:
        """Raises: ValueError."""
        if (key := sshsig.signer(signature, rfc8785.dumps(statement))) not in self.names:
            raise ValueError(f"{key} is not the key of an approver ({', '.join(sorted({*self.names.values()}))})")
        return self.names[key]


def _log_key(database: sqlite3.Connection) -> Ed25519PublicKey:
    [(pem,)] = database.execute("SELECT value FROM settings WHERE name = 'public-key'")
    return keys.from_pem(pem)


def check_checkpoint(database: sqlite3.Connection, note: str, frontier: int) -> None:
    """Raises: ValueError."""
    if Checkpoint.open(note, _log_key(database)).size < frontier:
        raise ValueError("its checkpoint does not cover its Fork")


def check(database: sqlite3.Connection, swarm: str, revision: Mapping[str, Any]) -> None:
    """Check a Revision. `database` has the query tables as they are just before it. Raises: ValueError."""
    statement = revision["statement"]
    quorum = Quorum.of(database, swarm)
    # 1.
    [parent] = database.execute("SELECT revision, statement FROM swarms WHERE id = ?", (swarm,))
    if (revision["id"], revision["digest"], swarm) != (name(statement), digest(statement), statement["swarm"]):
        raise ValueError("it does not match its statement")
    if (statement["parent"], statement["parentDigest"]) != parent:
        raise ValueError("its parent is not the active Revision")
    # 2.
    frontier = database.execute("SELECT frontier FROM forks WHERE id = ?", (statement["fork"],)).fetchall()
    if frontier != [(statement["frontier"],)]:
        raise ValueError("its Fork had moved on since it was signed")
    check_checkpoint(database, statement["checkpoint"], statement["frontier"])
    # 3.
    signed = [quorum.approver(each["signature"], statement) for each in revision["approvals"]]
    if signed != [each["name"] for each in revision["approvals"]] or len(set(signed)) < quorum.needed:
        raise ValueError(f"it needs the signatures of {quorum.needed} approvers, under their own names")
    # 4.
    try:
        _log_key(database).verify(b64decode(revision["countersignature"]), attestation(revision).signed_bytes)
    except InvalidSignature:
        raise ValueError("the appliance did not countersign it") from None
