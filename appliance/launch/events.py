"""Events of sandboxes, policies, halts and images."""

from typing import Any

from appliance.ledger.events import Event, Omitted
from appliance.policy.compare import PolicyChange
from appliance.policy.host import HostPolicy
from appliance.policy.model import Policy, Role


class SandboxQueued(Event):
    TYPE = "sandbox.queued"
    role: Role
    reason: str
    place: Omitted[int] = None
    detail: Omitted[str] = None


class SandboxRefused(Event):
    TYPE = "sandbox.refused"
    role: Role
    policy: str
    reason: str
    observed: dict[str, Any]


class SandboxStarted(Event):
    TYPE = "sandbox.started"
    id: str
    role: Role
    turn: str | None
    engine: str
    image: str
    policy: str
    """The digest of the effective policy."""
    argv: list[str]
    observed: dict[str, Any]


class SandboxEnded(Event):
    TYPE = "sandbox.ended"
    id: str
    cause: str
    exit_code: int | None = None
    problem: Omitted[str] = None


class DiskCharged(Event):
    TYPE = "disk.charged"
    volume: str
    total: int


class PolicyRecorded(Event):
    TYPE = "policy.recorded"
    id: str
    policy: Policy


class PolicyApplied(Event):
    TYPE = "policy.applied"
    id: str
    policy: HostPolicy
    changes: list[PolicyChange]


class HaltEngaged(Event):
    TYPE = "halt.engaged"
    scope: str
    killed: list[str]


class HaltReleased(Event):
    TYPE = "halt.released"
    scope: str


class ImageAdded(Event):
    TYPE = "image.added"
    name: str
    engine: str
    image: str
    reference: str


class ImageBuilt(Event):
    TYPE = "image.built"
    name: str
    image: str
