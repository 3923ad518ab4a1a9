"""Printing. Whatever came from a sandbox passes through `safe`, so it cannot drive the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Control characters but tab and newline, the marks that reorder text, and halves of surrogate pairs.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
MAX_CELL = 100


def safe(text: str) -> str:
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def cell(value: object, width: int = MAX_CELL) -> str:
    """Format a value on one line, so that it cannot pose as another row."""
    if value in (None, ""):
        value = "-"
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    text = safe(" ".join(text[: 2 * width].split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def attempt_status(attempt: Mapping[str, Any]) -> str:
    """Return an attempt's status, with whatever makes its score count for less."""
    caveats = [each for each in ("shared", "tune") if each in (attempt["separation"], attempt["budget_class"])]
    if attempt.get("archived"):
        caveats.append("archived")
    return ", ".join([attempt["status"], *caveats])


def state(work: Mapping[str, Any]) -> str:
    """Return the state of a piece of work, with what holds it up or that it was purged."""
    remark = "purged" if work.get("purged") else work.get("waiting")
    return f"{work['state']}, {remark}" if remark else str(work["state"])


def event_line(event: Mapping[str, Any]) -> str:
    start = f"{event['seq']:>6}  {event['time'][:19]}  {event['type']:<18}  {event['actor']}"
    return f"{start}  {cell(json.dumps(event['data']), 160)}"


def say(text: str = "") -> None:
    print(safe(text), flush=True)


def note(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def emit(value: Any) -> None:
    print(json.dumps(value), flush=True)


def emit_each(values: Iterable[str]) -> None:
    """Print a JSON array of already encoded values, without holding them all."""
    sys.stdout.write("[")
    for position, value in enumerate(values):
        if position:
            sys.stdout.write(",\n")
        sys.stdout.write(value)
    sys.stdout.write("]\n")


def report(as_json: bool, value: Any, text: str) -> None:
    if as_json:
        emit(value)
    else:
        say(text)


def table(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str], empty: str = "Nothing to show.", width: int = MAX_CELL
) -> None:
    lines = [[cell(row.get(column), width) for column in columns] for row in rows]
    if not lines:
        say(empty)
        return
    lines.insert(0, [column.upper().replace("_", " ") for column in columns])
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), flush=True)


def fields(values: Mapping[str, Any]) -> None:
    """Print names and values. Lines after a value's first are indented, so that they cannot pose as another field."""
    shown = {name: value for name, value in values.items() if value not in (None, "", [], {})}
    width = max(map(len, shown), default=0) + 2
    for name, value in shown.items():
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
        say(name.replace("_", " ").ljust(width) + text.rstrip().replace("\n", "\n" + " " * width))


def block(title: str, text: str) -> None:
    say(f"\n{cell(title)}:\n  | " + text.rstrip().replace("\n", "\n  | "))
