"""A note is refused with a ValueError, or says exactly what was signed."""

from contextlib import contextmanager, suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.ledger.checkpoint import Checkpoint

KEY, WITNESS = (Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in (1, 2))
SIGNED, OTHER = Checkpoint("log/a", 1234, bytes(range(32))), Checkpoint("log/a", 1235, bytes(32))
SEEDS = [
    SIGNED.sign(KEY).encode(),
    (SIGNED.sign(WITNESS) + SIGNED.sign(KEY).partition("\n\n")[2]).encode(),
    OTHER.sign(WITNESS).encode(),
]


@contextmanager
def checker(_folder):
    def check(data):
        with suppress(ValueError):
            assert Checkpoint.open(data.decode(errors="surrogateescape"), KEY.public_key()) == SIGNED

    yield check
