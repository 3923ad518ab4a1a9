"""What the appliance signs for others to check: an in-toto statement in a DSSE envelope, as cosign reads it."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.ledger import keys

PAYLOAD_TYPE = "application/vnd.in-toto+json"


@dataclass(frozen=True)
class Attestation:
    predicate: str
    facts: Mapping[str, Any]

    @property
    def payload(self) -> bytes:
        digest = hashlib.sha256(rfc8785.dumps(self.facts)).hexdigest()
        return rfc8785.dumps(
            {
                "_type": "https://in-toto.io/Statement/v1",
                "subject": [{"name": "subject.json", "digest": {"sha256": digest}}],
                "predicateType": self.predicate,
                "predicate": self.facts,
            }
        )

    @property
    def signed_bytes(self) -> bytes:
        payload = self.payload
        return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)

    def signature(self, key: Ed25519PrivateKey) -> str:
        return b64encode(key.sign(self.signed_bytes)).decode()

    def bundle(self, key: Ed25519PrivateKey) -> dict[str, str]:
        """Return a receipt's files, by name."""
        sigstore = {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {
                "publicKey": {"hint": b64encode(hashlib.sha256(keys.to_der(key.public_key())).digest()).decode()}
            },
            "dsseEnvelope": {
                "payload": b64encode(self.payload).decode(),
                "payloadType": PAYLOAD_TYPE,
                "signatures": [{"sig": self.signature(key)}],
            },
        }
        return {
            "subject.json": rfc8785.dumps(self.facts).decode(),
            "appliance.sigstore.json": json.dumps(sigstore),
            "appliance.pub": keys.to_pem(key.public_key()),
        }
