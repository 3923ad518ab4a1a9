"""What one turn can see of the Main or Fork that it is in."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from appliance.swarms.definition import Message
from appliance.swarms.journal import Journal
from appliance.swarms.pending import PendingTurn
from appliance.swarms.plugins import Plugin
from appliance.swarms.resources import Resources, Setup


@dataclass(frozen=True)
class ScopeView:
    resources: Resources
    journal: Journal
    setup: Setup
    source: Mapping[str, str]
    """The `kind` and `id` of the Revision, proposal or Snapshot that it runs."""
    horizon: int | None
    """The last of Main's events that a Fork may see."""
    plugins: Mapping[str, Plugin]
    admit: Callable[[PendingTurn, Message], Awaitable[None]]
    """Adds a message to the turn's work, or raises Failure."""
