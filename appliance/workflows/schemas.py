"""Checks an answer against a JSON Schema.

Both are untrusted, and a pattern can take for ever. So it is done in a process of its own, within limits,
where a `$ref` can fetch nothing.
"""

import asyncio
import json
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

LIMITS = {resource.RLIMIT_AS: 1 << 30, resource.RLIMIT_CPU: 5, resource.RLIMIT_FSIZE: 0, resource.RLIMIT_CORE: 0}
FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
MAX_TRIES = 50


@dataclass(frozen=True)
class Verdict:
    value: Any = None
    problem: str | None = None
    schema_is_wrong: bool = False


def candidates(answer: str) -> Iterator[Any]:
    """The whole answer as JSON; or else each fenced block; or else each outermost object or array."""
    for texts in ([answer], FENCED.findall(answer)):
        values = []
        for text in texts[:MAX_TRIES]:
            with suppress(ValueError):
                values.append(json.loads(text))
        if values:
            yield from values
            return
    end = 0
    for opening in islice((each.start() for each in re.finditer(r"[{\[]", answer) if each.start() >= end), MAX_TRIES):
        try:
            value, end = json.JSONDecoder().raw_decode(answer, opening)
            yield value
        except json.JSONDecodeError as error:
            if error.pos >= len(answer):  # it was cut short, and a piece of it must not pass for the whole
                return
            end = error.pos


def judge(schema: Any, answer: str | None) -> Verdict:
    """With no answer, only the schema is checked."""
    from jsonschema import SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    problems: list[str] = []
    try:
        kind = validators.validator_for(schema, validators.Draft202012Validator)
        kind.check_schema(schema)
        if answer is None:
            return Verdict()
        for value in candidates(answer):
            errors = islice(kind(schema, registry=Registry()).iter_errors(value), 5)
            problems.append("; ".join(f"at {error.json_path}, {error.message[:300]}" for error in errors))
            if not problems[-1]:
                json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
                return Verdict(value)
    except (SchemaError, Unresolvable) as error:
        return Verdict(problem=f"the schema is not valid: {str(error).splitlines()[0][:300]}", schema_is_wrong=True)
    except (ValueError, RecursionError):
        problems.insert(0, "it has NaN, infinity or half a character in it, or is nested too deeply")
    return Verdict(problem=ascii(problems[0])[1:-1] if problems else "there is no JSON in it")


async def check(schema: Any, answer: str | None) -> Verdict:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", "-m", __name__, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, env={}
    )
    try:
        said, _ = await process.communicate(json.dumps([schema, answer]).encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        return Verdict(problem="checking it took more time or memory than is allowed", schema_is_wrong=answer is None)
    return Verdict(**json.loads(said))


if __name__ == "__main__":
    for limit, most in LIMITS.items():
        resource.setrlimit(limit, (most, most))
    json.dump(asdict(judge(*json.load(sys.stdin))), sys.stdout)
