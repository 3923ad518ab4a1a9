"""Ed25519 signatures in OpenSSH's SSHSIG format, so that `ssh-keygen -Y` can make and check them."""

import hashlib
import textwrap
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

NAMESPACE = "revision@sandbox-appliance"
"""The namespace is signed too, so a signature for Git or for a login cannot pass for one of these."""
BEGIN = "-----BEGIN SSH SIGNATURE-----"
END = "-----END SSH SIGNATURE-----"
_KEY = slice(33, 65)  # past the magic, the version, and the key's length, type and length again


def _strings(*parts: bytes) -> bytes:
    return b"".join(len(part).to_bytes(4) + part for part in parts)


def _signed(message: bytes) -> bytes:
    return b"SSHSIG" + _strings(NAMESPACE.encode(), b"", b"sha512", hashlib.sha512(message).digest())


def _blob(public: bytes, signature: bytes) -> bytes:
    key, value = (_strings(b"ssh-ed25519", each) for each in (public, signature))
    return b"SSHSIG\0\0\0\1" + _strings(key, NAMESPACE.encode(), b"", b"sha512", value)


def sign(key: Ed25519PrivateKey, message: bytes) -> str:
    text = b64encode(_blob(key.public_key().public_bytes_raw(), key.sign(_signed(message)))).decode()
    return "\n".join((BEGIN, *textwrap.wrap(text, 70), END, ""))


def signer(signature: str, message: bytes) -> str:
    """Return the key that made it, as `ssh-ed25519 AAAA...`.

    Raises: ValueError, unless it is a signature of `message`.
    """
    try:
        blob = b64decode(signature.strip().removeprefix(BEGIN).removesuffix(END))
        public = blob[_KEY]
        value = blob[-64:]
        if blob != _blob(public, value):  # every other byte is fixed, so there is nothing to parse
            raise ValueError
        Ed25519PublicKey.from_public_bytes(public).verify(value, _signed(message))
    except (ValueError, InvalidSignature):
        raise ValueError(f"it is not an Ed25519 signature of this statement, in the namespace {NAMESPACE}") from None
    return f"ssh-ed25519 {b64encode(_strings(b'ssh-ed25519', public)).decode()}"
