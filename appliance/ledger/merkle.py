"""The Merkle tree hash of RFC 6962, kept in space logarithmic in the number of leaves."""

from collections.abc import Iterable
from hashlib import sha256


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Tree:
    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)
        """The roots of the perfect subtrees, largest first: one for each bit set in `size`."""

    def add(self, hashed_leaf: bytes) -> None:
        node = hashed_leaf
        carries = self.size
        while carries & 1:
            node = _node(self.peaks.pop(), node)
            carries >>= 1
        self.peaks.append(node)
        self.size += 1

    def root(self) -> bytes:
        if not self.peaks:
            return sha256().digest()
        node = self.peaks[-1]
        for peak in reversed(self.peaks[:-1]):
            node = _node(peak, node)
        return node
