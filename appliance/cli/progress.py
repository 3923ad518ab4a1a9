"""Follows a run: a live board in a terminal, and plain lines in a pipe."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from appliance.cli import output, verbs, waiting
from appliance.cli.client import Client
from appliance.runs import RUN

if TYPE_CHECKING:
    from rich.table import Table

Event = dict[str, Any]


@dataclass
class Tally:
    doing: str = "waiting"
    attempts: int = 0
    best: float | None = None
    calls: int = 0
    usd: float = 0
    refused: int = 0


class Board:
    def __init__(self, caption: str | None) -> None:
        self._caption = caption
        self.agents: defaultdict[str, Tally] = defaultdict(Tally)
        self._titles: dict[str, str] = {}

    def take(self, event: Event) -> str | None:
        """Return a line, if the event deserves one."""
        kind = event["type"]
        data = event["data"]
        path = event["actor"].split("/")
        if kind == "run.started":
            return f"{data['id']} has started: {output.cell(data['name'])}, with {', '.join(data['seats'])}"
        if kind == "agents.migrated":
            moves = (f"{move['agent']} moves to island {move['destination']}" for move in data["moves"])
            return f"{event['time'][11:19]}  {', '.join(moves)}"
        if path[0] != event["run"] or len(path) < 2:
            return None
        tally = self.agents[path[1]]
        said = None
        if kind == "turn.started":
            tally.doing = "working"
        elif kind == "turn.ended":
            tally.doing = "between turns"
            if data["outcome"] != "completed" and data["detail"] != "it was stopped":
                said = f"turn {data['outcome']}: {data['detail']}"
        elif kind == "attempt.submitted":
            tally.attempts += 1
            self._titles[data["id"]] = data["title"]
        elif kind == "attempt.graded":
            if (data["status"], data["budget_class"]) == ("improved", "real"):
                tally.best = data["score"]
            said = f"{output.cell(data['score'])} ({output.attempt_status(data)}) {self._titles.pop(data['id'], '')}"
            if data["score"] is None:
                said += f": {data['feedback']}"
        elif kind == "call.ended":
            tally.calls += 1
            tally.usd += data["usd"] or 0
        elif kind.endswith((".denied", ".refused")):
            tally.refused += data.get("count", 1)
            said = f"refused: {data['reason']}"
        elif kind == "agent.changed":
            tally.doing = data["state"]
            said = f"{data['state']}: {data['reason']}"
        elif kind == "sandbox.queued":
            tally.doing = "waiting"
            said = waiting.of_event(event)
        return said and f"{event['time'][11:19]}  {path[1]}  {output.cell(said, 300)}"

    def __rich__(self) -> "Table":
        from rich import box
        from rich.table import Table

        columns = ("Agent", "State", "Attempts", "Best", "Calls", "Spent", "Refused")
        board = Table(*columns, box=box.SIMPLE_HEAD, caption=self._caption)
        for name, each in sorted(self.agents.items(), key=lambda item: (len(item[0]), item[0])):
            figures = (each.attempts, each.best, each.calls, f"${each.usd:.2f}", each.refused)
            board.add_row(name, each.doing, *map(output.cell, figures))
        return board


def follow(
    client: Client,
    run: str,
    *,
    quiet: bool,
    after: int = 0,
    on_event: Callable[[Event], None] | None = None,
    is_watching: bool = False,
) -> Event:
    """Show a run from the event `after`, and return how it ended. Ctrl-C stops it, unless `is_watching`."""
    board = Board(caption=None if is_watching else "Ctrl-C stops the run")
    ending: Event = {}
    show = output.note if quiet else output.say

    def take(event: Event) -> None:
        line = board.take(event)  # earlier events count towards the board too
        if event["type"] == RUN.ended_event:
            ending.update(event["data"])
        if event["seq"] > after and line:
            show(line)
        if event["seq"] > after and on_event:
            on_event(event)

    with ExitStack() as stack:
        if sys.stdout.isatty() and not quiet:
            from rich.live import Live

            console = stack.enter_context(Live(board, transient=True)).console

            def show(text: str = "") -> None:
                console.print(text, markup=False, highlight=False, emoji=False)

        if is_watching:
            for event in verbs.events(client, RUN, run, 0, since=after):
                take(event)
        else:
            verbs.follow_until_end(client, RUN, run, 0, take, since=after)
    return ending
