"""An agent's heartbeats: the task's, as changed since by the operator or by the agent itself."""

import json
from typing import Any, Literal

from appliance.documents import Document, Model
from appliance.errors import BadInput, NotFound
from appliance.ledger.reader import Reader
from appliance.ledger.writer import Fact, Ledger
from appliance.runs import prompts
from appliance.runs.events import HeartbeatsChanged
from appliance.runs.plan import Plan
from appliance.tasks.config import Heartbeat

PROTECTED = ("reflect", "consolidate")
MAX_HEARTBEATS = 32


class HeartbeatChange(Model):
    action: Literal["set", "remove", "reset"]
    name: str | None = None
    settings: dict[str, Any] = {}
    """For `set`: the keys of a heartbeat in task.yaml. Those left out keep their values."""


def of(ledger: Reader, plan: Plan, agent: str) -> list[Heartbeat]:
    stored = ledger.value("SELECT heartbeats FROM agents WHERE principal = ?", f"{plan.id}/{agent}")
    return list(plan.heartbeats) if stored is None else list(map(Heartbeat.model_validate, json.loads(stored)))


def changed(current: list[Heartbeat], original: tuple[Heartbeat, ...], change: HeartbeatChange) -> list[Heartbeat]:
    named = {beat.name: beat for beat in current}
    if change.action == "reset":
        return list(original)
    if change.action == "remove":
        if change.name in PROTECTED:
            raise BadInput(f"{change.name} is protected: it can be made rarer, but not removed")
        return [beat for beat in current if beat.name != change.name]
    before = named[change.name].model_dump(by_alias=True) if change.name in named else {}
    beat = Document(before | change.settings | {"name": change.name}, {(): "the heartbeat"}).validate(Heartbeat)
    if not beat.prompt and beat.name not in prompts.HEARTBEATS:
        raise BadInput(f"{beat.name} is not built in, so it needs a prompt")
    named = named | {beat.name: beat}
    if len(named) > MAX_HEARTBEATS:
        raise BadInput(f"an agent has at most {MAX_HEARTBEATS} heartbeats")
    return list(named.values())


async def apply(ledger: Ledger, plan: Plan, agents: list[str], change: HeartbeatChange, actor: str) -> None:
    before = {agent: of(ledger, plan, agent) for agent in agents}
    after = {agent: changed(beats, plan.heartbeats, change) for agent, beats in before.items()}
    if change.action == "remove" and after == before:
        raise NotFound(f"there is no heartbeat {str(change.name)[:64]}")
    facts = [
        Fact(HeartbeatsChanged(agent=agent, heartbeats=beats), actor, plan.id)
        for agent, beats in after.items()
        if beats != before[agent]
    ]
    await ledger.append(*facts)


def as_json(beats: list[Heartbeat]) -> list[dict[str, Any]]:
    return [beat.model_dump(by_alias=True) for beat in beats]
