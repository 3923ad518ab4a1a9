"""Checks an answer against a JSON Schema.

Both are untrusted, and a pattern can take for ever. So it is done in a worker, and a `$ref` can fetch nothing.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from appliance import workers

FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
OPENING = re.compile(r"[\[{]")
INSIDE = re.compile(r'[\[\]{}]|"(?:[^"\\]|\\.)*+"?')


@dataclass(frozen=True)
class Verdict:
    value: Any = None
    problem: str | None = None
    schema_is_wrong: bool = False


def _bracketed(text: str) -> Iterator[str]:
    """Yield each outermost pair of brackets, so that a piece of a broken or unfinished value is never offered."""
    depth = 0
    start = 0
    position = 0
    while found := (INSIDE if depth else OPENING).search(text, position):
        if not depth:
            start = found.start()
        position = found.end()
        if found[0] in "[{":
            depth += 1
        elif found[0] in "]}":
            depth -= 1
        if not depth:
            yield text[start:position]


def candidates(answer: str) -> list[Any]:
    """Return the whole answer as JSON; or else the fenced blocks that are; or else the objects and arrays in it."""
    values: list[Any] = []
    for texts in ([answer], FENCED.findall(answer), _bracketed(answer)):
        if not values:
            for text in texts:
                with suppress(ValueError):
                    values.append(json.loads(text))
    return values


def judge(schema: Any, answer: str | None) -> Verdict:
    """Check an answer against a schema. With no answer, check only the schema."""
    from jsonschema import SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    fitting: dict[bytes, Any] = {}
    problem = ""
    try:
        kind = validators.validator_for(schema, validators.Draft202012Validator)
        kind.check_schema(schema)
        if answer is None:
            return Verdict()
        for value in candidates(answer):
            if errors := list(islice(kind(schema, registry=Registry()).iter_errors(value), 5)):
                problem = problem or "; ".join(f"at {error.json_path[:200]}, {error.message[:300]}" for error in errors)
            else:
                fitting[json.dumps(value, allow_nan=False, ensure_ascii=False).encode()] = value
    except (SchemaError, Unresolvable) as error:
        return Verdict(problem=f"the schema is not valid: {str(error).splitlines()[0][:300]}", schema_is_wrong=True)
    except (ValueError, RecursionError):
        return Verdict(problem="it has NaN, infinity or half a character in it, or is nested too deeply")
    if len(fitting) == 1:
        return Verdict(*fitting.values())
    problem = "more than one value in it fits" if fitting else problem or "there is no JSON in it"
    return Verdict(problem=problem.encode(errors="replace").decode())


async def check(schema: Any, answer: str | None) -> Verdict:
    try:
        return await workers.run(judge, schema, answer, limits=workers.QUICK)
    except workers.TooCostly:
        return Verdict(problem="checking it took more time or memory than is allowed", schema_is_wrong=answer is None)
