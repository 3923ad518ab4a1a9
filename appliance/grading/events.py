"""Events of grading outside a run."""

from typing import Any

from appliance.ledger.events import Event


class EnvironmentBuilt(Event):
    TYPE = "environment.built"
    id: str
    side: str
    volume: str
    commands: dict[str, list[str]]


class TaskValidated(Event):
    TYPE = "task.validated"
    id: str
    score: float | None
    separation: str
    feedback: str
    probes: list[dict[str, Any]] | None
    digests: dict[str, str]
