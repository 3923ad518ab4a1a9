"""What the audit views show."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from appliance.errors import NotFound
from appliance.gateway.calls import condition
from appliance.gateway.tables import USAGE
from appliance.ledger import bodies, transcript
from appliance.ledger.reader import Reader, Row, where
from appliance.workers import chunks

MAX_GROUPS = 200
MAX_TEXT, MAX_SECTIONS = 200_000, 1000
_SUMS = ", ".join(f"total({name}) AS {name}" for name in ("calls", "denied", "unpriced", *USAGE, "usd"))


def landmarks(ledger: Reader, clause: str, parameters: Sequence[Any], limit: int) -> list[Row]:
    """The events themselves, newest first."""
    found = f"SELECT seq FROM landmarks{clause} ORDER BY seq DESC LIMIT ?"
    return ledger.events_where(f"WHERE seq IN ({found}) ORDER BY seq DESC", *parameters, limit)


def of_kind(ledger: Reader, kind: str, run: str | None, limit: int) -> list[Row]:
    return landmarks(ledger, *where({"kind = ?": kind, "run = ?": run}), limit)


def work(ledger: Reader) -> list[str]:
    """The runs, swarms, workflows and asks that last started a sandbox."""
    query = """SELECT run FROM landmarks WHERE kind = 'sandbox' AND run IS NOT NULL
        GROUP BY run ORDER BY max(seq) DESC LIMIT ?"""
    return [row["run"] for row in ledger.rows(query, MAX_GROUPS)]


def latest(ledger: Reader, run: str) -> int | None:
    """The last event that marks progress. A view of bodies is read again only when this changes."""
    routine = "substr(type, 1, instr(type, '.')) IN ('bodies.', 'call.', 'egress.', 'package.', 'sandbox.')"
    seq: int | None = ledger.value(f"SELECT max(seq) FROM events WHERE run = ? AND NOT {routine}", run)
    return seq


def totals(ledger: Reader, run: str | None) -> Row:
    clause, parameters = where({"run = ?": run})
    refusals = ledger.value(f"SELECT total(count) FROM landmarks{clause} AND kind = 'refusal'", *parameters)
    return (ledger.row(f"SELECT {_SUMS} FROM spend{clause}", *parameters) or {}) | {"refusals": refusals}


def overview(ledger: Reader, run: str | None, limit: int) -> Row:
    clause, parameters = where({"run = ?": run})

    def by(columns: str) -> list[Row]:
        query = f"SELECT {columns}, {_SUMS} FROM spend{clause} GROUP BY {columns} ORDER BY usd DESC, calls DESC LIMIT ?"
        return list(ledger.rows(query, *parameters, MAX_GROUPS))

    return {
        "totals": totals(ledger, run),
        "refusals": of_kind(ledger, "refusal", run, limit),
        "by_agent": by("principal, model"),
        "by_model": by("model"),
    }


def calls(ledger: Reader, limit: int, **filters: Any) -> list[Row]:
    """Newest first."""
    clause, parameters = condition(**filters)
    return list(ledger.rows(f"SELECT * FROM calls{clause} ORDER BY seq DESC LIMIT ?", *parameters, limit))


def call(ledger: Reader, name: str) -> Row:
    """Without its bodies, but with who has read them."""
    if not (row := ledger.row("SELECT * FROM calls WHERE id = ?", name)):
        raise NotFound(f"there is no call {name}")
    story = ledger.story(name)
    reads = ledger.events_where("WHERE subject = ? ORDER BY seq DESC LIMIT 20", f"{name}/bodies")
    return row | {
        "sandbox": story[0]["data"].get("sandbox"),
        "problem": story[-1]["data"].get("problem"),
        "ended": story[-1]["time"] if story[-1]["type"] == "call.ended" else None,
        "had_bodies": any(event["blobs"] for event in story),
        "reads": [{"actor": each["actor"], "time": each["time"]} for each in reads],
    }


def texts_as_json(folder: Path, subject: str, until: int) -> Iterator[bytes]:
    return chunks.as_json(texts(bodies.of(folder, subject, until), subject.startswith("call-")))


def texts(kept: dict[str, bytes], is_call: bool) -> list[Row]:
    """A call's bodies as a conversation, or logs as they are. The middle of a long one is left out."""
    sections = (
        transcript.conversation(kept.get("request", b""), kept.get("response", b""))
        if is_call
        else [(name, content.decode(errors="replace")) for name, content in kept.items()]
    )
    if (excess := len(sections) - MAX_SECTIONS) > 0:
        sections[2 : 2 + excess] = [("", f"[{excess:,} messages left out; `appliance show` prints them]")]
    return [{"title": title[:100], "text": _shortened(text)} for title, text in sections]


def _shortened(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    gap = f"\n[{len(text) - MAX_TEXT:,} characters left out; `appliance show` prints them]\n"
    return text[: MAX_TEXT // 2] + gap + text[-MAX_TEXT // 2 :]


def status(ledger: Reader) -> Row:
    checkpoint, key = ledger.checkpoint(), ledger.public_key()
    origin, size, *_ = checkpoint.split("\n")
    return {
        "origin": origin,
        "events": int(size),
        "created": ledger.event(1)["time"],
        "latest": ledger.event(int(size))["time"],
        "bytes": ledger.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"),
        "checkpoint": checkpoint,
        "key": key,
        "hold": ledger.setting("hold"),
    }
