"""Who signs a log, and under what origin. A rotation changes the key, and a restore the origin and perhaps the key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from cryptography.exceptions import InvalidSignature

from appliance.ledger import keys, merkle
from appliance.ledger.checkpoint import Checkpoint

CHANGES = ("key.rotated", "ledger.restored")


class Untrusted(Exception):
    pass


def split_notes(text: str) -> list[str]:
    """Split a file of one or more checkpoints into its notes."""
    return re.split(r"(?<=\n)(?=\S+\n[0-9]+\n\S+\n\n)", text.lstrip())


def _normal(pem: str) -> str:
    return keys.to_pem(keys.from_pem(pem))


@dataclass(frozen=True)
class Signer:
    origin: str
    chain: tuple[str, ...]
    """Public keys, each endorsed by the one before. The last one signs."""
    restored_at: int | None = None
    rekeyed_at: int | None = None
    """The last restore that came without the key. Anyone can do that, so trust in earlier keys ends there."""

    @classmethod
    def first(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["origin"], (_normal(data["key"]),))

    def check(self, note: str) -> Checkpoint:
        """Raises: Untrusted."""
        try:
            signed = Checkpoint.open(note, keys.from_pem(self.chain[-1]))
        except ValueError as error:
            raise Untrusted(f"cannot be trusted: {error}") from None
        if signed.origin != self.origin:
            raise Untrusted(f"is of {signed.origin}, and this log is {self.origin}")
        return signed

    def descends_from(self, key: str) -> bool:
        return _normal(key) in self.chain

    def after(self, event: Mapping[str, Any], tree: merkle.Tree) -> Self:
        """Return the signer after `event`.

        `event` is one of CHANGES, and `tree` holds all before it. Raises: Untrusted.
        """
        data = event["data"]
        key = _normal(event["data"]["key"])
        if event["type"] == "key.rotated":
            try:
                endorsement = bytes.fromhex(data["endorsement"])
                keys.from_pem(self.chain[-1]).verify(endorsement, keys.handover(event["prev"], data["key"]))
            except InvalidSignature:
                raise Untrusted("brings in a key that the one before did not endorse") from None
            return replace(self, chain=(*self.chain, key))
        try:
            cited = self.check(data["checkpoint"])
        except Untrusted as problem:
            raise Untrusted(f"cites a checkpoint that {problem}") from None
        if (cited.size, cited.root) != (tree.size, tree.root()):
            raise Untrusted("cites a checkpoint of other events than those before it")
        restored = replace(self, origin=data["origin"], restored_at=event["seq"])
        return restored if key == self.chain[-1] else replace(restored, chain=(key,), rekeyed_at=event["seq"])
