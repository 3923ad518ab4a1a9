"""Shows launches that are waiting in the admission queue."""

from collections.abc import Mapping, Sequence
from typing import Any

from appliance.cli import output
from appliance.cli.client import Client
from appliance.errors import Failure
from appliance.ids import within

MAX_ROWS = 20


def of(work: str) -> list[dict[str, Any]]:
    """Return the queued launches of a piece of work, or none if no supervisor is running."""
    try:
        queue = Client().ask("GET", "status")["queue"]
    except (Failure, OSError):
        return []
    return [each for each in queue if within(each["principal"], work)]


def of_event(event: Mapping[str, Any]) -> str:
    """Describe a `sandbox.queued` event."""
    data = event["data"]
    text = f"waiting for {data.get('reason', 'memory')}"
    if "place" in data:
        text += f", at place {data['place']} in the queue: {data['detail']}"
    return output.cell(text, 300)


def show(queue: Sequence[Mapping[str, Any]]) -> None:
    if not queue:
        return
    output.say("\nWaiting for memory")
    rows = [{**each, "waited": f"{each['seconds']} s"} for each in queue[:MAX_ROWS]]
    output.table(rows, ("place", "principal", "waited", "reason"), width=300)
    if len(queue) > MAX_ROWS:
        output.say(f"and {len(queue) - MAX_ROWS} more; --json lists them all")
