"""Bodies and logs, shortened for a page. This is a job for a worker."""

from collections.abc import Iterator
from pathlib import Path

from appliance.documents import Model
from appliance.ledger import bodies, transcript
from appliance.workers import chunks

MAX_TEXT = 200_000
MAX_SECTIONS = 1000


class TextSection(Model):
    title: str
    text: str


def as_json(folder: Path, subject: str, until: int) -> Iterator[bytes]:
    """Yield the sections of the thing with this id, from the ledger in `folder`."""
    found = sections(bodies.of(folder, subject, until), subject.startswith("call-"))
    return chunks.as_json([section.model_dump() for section in found])


def sections(kept: dict[str, bytes], is_call: bool) -> list[TextSection]:
    """Return a call's bodies as a conversation, or logs as they are. The middle of a long one is left out."""
    if is_call:
        found = transcript.conversation(kept.get("request", b""), kept.get("response", b""))
    else:
        found = [(name, content.decode(errors="replace")) for name, content in kept.items()]
    if (excess := len(found) - MAX_SECTIONS) > 0:
        found[2 : 2 + excess] = [("", f"[{excess:,} messages left out; `appliance show` prints them]")]
    return [TextSection(title=title[:100], text=_shortened(text)) for title, text in found]


def _shortened(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    gap = f"\n[{len(text) - MAX_TEXT:,} characters left out; `appliance show` prints them]\n"
    return text[: MAX_TEXT // 2] + gap + text[-MAX_TEXT // 2 :]
