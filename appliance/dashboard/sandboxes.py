"""What the views of sandboxes show: the envelope that each was given, beside what was observed."""

import json
from typing import Any

from appliance.dashboard import landmarks
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.launch import queries
from appliance.ledger.reader import Reader, Row
from appliance.policy.model import Role
from appliance.policy.units import parse_size


class SandboxRecord(Model):
    id: str
    role: Role
    run: str | None
    principal: str
    turn: str | None
    engine: str
    image: str
    policy: str
    """The digest of the effective policy."""
    argv: list[str]
    observed: dict[str, Any]
    """What attestation found, as `sandbox.started` recorded it."""
    started: str
    ended: str | None
    ending: dict[str, Any] | None
    """The data of `sandbox.ended`."""


class ResourceUsage(Model):
    """Each field is None where the host cannot measure it."""

    memory: int | None
    pids: int | None
    cpu_seconds: float | None


class MeasuredSandbox(SandboxRecord):
    usage: ResourceUsage | None
    """None once it has ended."""


class Comparison(Model):
    """One field of what was observed, beside what the envelope asks of it."""

    field: str
    wanted: bool | int | float | str | list[str]
    found: bool | int | float | str | list[str] | None
    holds: bool
    self_reported: bool


class SandboxView(MeasuredSandbox):
    envelope: dict[str, Any]
    """Its part of the policy, as `policy.recorded` recorded it."""
    checks: list[Comparison]


def _record(story: list[Row]) -> SandboxRecord:
    started = story[0]
    ended = next((each for each in story if each["type"] == "sandbox.ended"), None)
    return SandboxRecord(
        **started["data"],
        run=started["run"],
        principal=started["actor"],
        started=started["time"],
        ended=ended["time"] if ended else None,
        ending=ended["data"] if ended else None,
    )


def listing(ledger: Reader, limit: int) -> tuple[list[SandboxRecord], list[SandboxRecord]]:
    """Return the sandboxes that are running, and the latest of those that have ended."""
    running = queries.running(ledger)
    latest = [event["data"]["id"] for event in landmarks.newest(ledger, "sandbox", limit + len(running))]
    ended = [name for name in latest if name not in running][:limit]
    return [_record(ledger.story(name)) for name in running], [_record(ledger.story(name)) for name in ended]


def one(ledger: Reader, name: str, usage: ResourceUsage | None) -> SandboxView:
    story = ledger.story(name)
    if story[0]["type"] != "sandbox.started":
        raise NotFound(f"{name} is not a sandbox")
    record = _record(story)
    policy = json.loads(ledger.setting(f"policy/{record.policy}") or "")
    envelope = policy[record.role]
    checks = side_by_side(policy["runtime"], envelope, record.observed)
    return SandboxView(**dict(record), usage=usage, envelope=envelope, checks=checks)


def side_by_side(runtime: str, envelope: Row, seen: Row) -> list[Comparison]:
    """Lay out the evidence that attestation judged at launch. `holds` would show if the two ever disagreed."""
    limits = envelope["limits"]
    if pod := seen.get("pod"):
        seen = seen | pod | {"self_reported": [*seen["self_reported"], *pod]}

    def check(field: str, wanted: Any, holds: bool | None = None) -> Comparison:
        return Comparison(
            field=field,
            wanted=wanted,
            found=seen[field],
            holds=seen[field] == wanted if holds is None else holds,
            self_reported=field in seen["self_reported"],
        )

    def within(field: str, limit: float, slack: float = 0) -> Comparison:
        return check(field, limit, seen[field] is not None and seen[field] <= limit + slack)

    # A pod has a network, which it must be unable to use.
    network = [check("open_ways", [])] if pod else [check("links", ["lo"]), check("routes", [])]
    return [
        check("runtime", runtime, seen["runtime"] in (runtime, "runsc")),
        check("uid", "not root", seen["uid"] != 0),
        check("capabilities", 0),
        check("no_new_privs", True),
        check("seccomp", True),
        check("shared_namespaces", []),
        *network,
        within("cpus", limits["cpus"], 0.001),
        within("memory", parse_size(limits["memory"])),
        check("swap", 0),
        within("pids", limits["pids"]),
    ]
