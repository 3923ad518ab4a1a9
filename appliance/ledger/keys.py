"""The appliance's signing key."""

from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from appliance.errors import Failure
from appliance.home import write_private

PEM = serialization.Encoding.PEM


CURRENT = "appliance.key"
NEXT = "next.key"


def create(path: Path) -> Ed25519PrivateKey:
    key = Ed25519PrivateKey.generate()
    write_private(path, key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return key


def signing_key(folder: Path, public: str | None, *, or_new: bool = False) -> Ed25519PrivateKey:
    """Return the key whose `public` half the ledger names, if it names one. This finishes a rotation."""
    for path in filter(Path.exists, (folder / CURRENT, folder / NEXT)):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, Ed25519PrivateKey) and public in (None, to_pem(key.public_key())):
            path.replace(folder / CURRENT)
            return key
    if not or_new:
        raise Failure(f"the key that signs this ledger is not in {folder}; restore {CURRENT}, or use a new home")
    return create(folder / CURRENT)


def handover(previous_event: str | None, successor: str) -> bytes:
    """Return the message that an outgoing key signs. It cannot be taken for a checkpoint or a receipt."""
    return f"sandbox-appliance key rotation\n{previous_event}\n{successor}".encode()


def to_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def to_der(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def from_pem(pem: str) -> Ed25519PublicKey:
    """Raises: ValueError."""
    key = serialization.load_pem_public_key(pem.encode())
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError("not an Ed25519 public key")
    return key
