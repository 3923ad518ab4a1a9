"""Answers that a provider has stored. Every caller shares the provider's account, so only we know whose is whose."""

import json

from appliance.caller import Caller
from appliance.gateway.admission import Request

FOREIGN = "SELECT value FROM json_each(?) WHERE (SELECT principal FROM stored WHERE id = value) IS NOT ? LIMIT 1"
SIZES = """SELECT ifnull(max(input + cache_read + cache_write + output), 0), total(output)
    FROM calls WHERE principal = ? AND status IS NOT NULL AND NOT estimated"""


def foreign(caller: Caller, request: Request) -> str | None:
    """Return the id of something that the request refers to, and that was not an answer to this caller."""
    if not (names := request.references):
        return None
    name: str | None = caller.ledger.value(FOREIGN, json.dumps(names), caller.principal)
    return name


def tokens(caller: Caller, request: Request) -> int | None:
    """Return the most that what the request refers to adds to its prompt, or None if we cannot tell."""
    if request.choices.isdisjoint(("stored_answer", "stored_items")):
        return 0
    longest_call, all_output = caller.ledger.database.execute(SIZES, (caller.principal,)).fetchone()
    if not longest_call or foreign(caller, request):
        return None
    most = longest_call if "stored_answer" in request.choices else 0
    return int(most + all_output if "stored_items" in request.choices else most)
