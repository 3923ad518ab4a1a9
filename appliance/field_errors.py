"""Says what is wrong with the fields of a request. Values are never quoted, because one may be a key."""

from collections.abc import Mapping, Sequence
from typing import Any

from appliance.documents import Key, keys_below, suggest
from appliance.errors import BadInput
from appliance.yamltext import dotted

MAX_FAULTS = 20
MAX_NAME = 200


def unknown(key: Key, known: Sequence[str], noun: str = "field") -> str:
    """Describe a field that is not among those that are `known` beside it."""
    advice = suggest(str(key[-1]), known) if known else "this operation takes none"
    return f"{dotted(key)[:MAX_NAME]}: unknown {noun}; {advice}"


def refusal(model: Any, errors: Sequence[Mapping[str, Any]]) -> BadInput:
    """Describe pydantic's errors for a model. Unknown fields come first, as a misspelt one explains a missing one."""
    ordered = sorted(errors, key=lambda error: error["type"] != "extra_forbidden")
    return BadInput("; ".join(_describe(model, error) for error in ordered[:MAX_FAULTS]))


def _describe(model: Any, error: Mapping[str, Any]) -> str:
    key = error["loc"]
    if error["type"] == "extra_forbidden":
        return unknown(key, keys_below(model, key[:-1]))
    return f"{dotted(key)[:MAX_NAME]}: {error['msg'].removeprefix('Value error, ')}"
