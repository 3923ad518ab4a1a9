"""Checkpoints: a tree's size and root as a signed note, in the C2SP `tlog-checkpoint` format."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

BODY = re.compile(r"(\S+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n")


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    def sign(self, key: Ed25519PrivateKey) -> str:
        body = f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        signature = _key_id(self.origin, key.public_key()) + key.sign(body.encode())
        return f"{body}\n— {self.origin} {b64encode(signature).decode()}\n"

    @classmethod
    def claimed(cls, note: str) -> "Checkpoint":
        """Return what a note says, whoever signed it. Raises: ValueError."""
        if not (body := BODY.fullmatch(note.partition("\n\n")[0] + "\n")):
            raise ValueError("it is not a checkpoint")
        return cls(body[1], int(body[2]), b64decode(body[3]))

    @classmethod
    def open(cls, note: str, key: Ed25519PublicKey) -> "Checkpoint":
        """Raises: ValueError, unless `key` signed it. Other signatures, such as a witness's, are passed over."""
        claim = cls.claimed(note)
        text, _, signatures = note.partition("\n\n")
        for line in signatures.splitlines():
            with suppress(ValueError, InvalidSignature):
                signature = b64decode(line.removeprefix(f"— {claim.origin} "), validate=True)
                if signature[:4] == _key_id(claim.origin, key):
                    key.verify(signature[4:], f"{text}\n".encode())
                    return claim
        raise ValueError("it has no valid signature by the log's key")


def _key_id(name: str, key: Ed25519PublicKey) -> bytes:
    return sha256(name.encode() + b"\n\x01" + key.public_bytes_raw()).digest()[:4]
