"""Counts the values in untrusted JSON before the supervisor builds any of them."""

import re
from itertools import accumulate

from appliance import workers
from appliance.errors import BadInput

MAX_VALUES = 100_000
MAX_DEPTH = 200
QUICK_BYTES = 64 << 10
STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


async def check(text: bytes, max_values: int = MAX_VALUES) -> None:
    """Raises: BadInput. It says nothing of whether the text is JSON."""
    if len(text) <= QUICK_BYTES and text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return
    values, depth = await workers.run(measure, text)
    if values > max_values or depth > MAX_DEPTH:
        raise BadInput(f"the JSON has {values} values in {depth} levels; the limits are {max_values} and {MAX_DEPTH}")


def measure(text: bytes) -> tuple[int, int]:
    """Return the number of values in JSON text, with an empty list or mapping counted twice, and its depth."""
    outside = STRING.sub(b"", text)
    brackets = outside.translate(None, NOT_BRACKETS)
    depth = max(accumulate(1 if each in b"[{" else -1 for each in brackets), default=0)
    return 1 + outside.count(b",") + brackets.count(b"[") + brackets.count(b"{"), depth
