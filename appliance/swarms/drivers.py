"""Creates swarms, and keeps those of this home at work."""

import re
from collections.abc import Mapping, Sequence

from appliance.errors import BadInput
from appliance.ids import new_id
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.policy.host import Approver
from appliance.policy.model import Policy
from appliance.swarms import SWARM, chat, forks, proposals, report, snapshots
from appliance.swarms.events import SwarmCreated, SwarmResumed, SwarmStopped
from appliance.swarms.journal import Journal
from appliance.swarms.report import SwarmDetails, SwarmSummary
from appliance.swarms.resources import Resources, Secrets
from appliance.swarms.snapshots import Snapshot
from appliance.swarms.swarm import Swarm
from appliance.turns.preflight import show_budget
from appliance.work import queries
from appliance.work.driver import Driver, Ending, NoChanges, Work
from appliance.workers import scratch

BUDGET_ADVICE = (
    "It is for the swarm's whole life. Give that file to `appliance swarm fork --policy`, and approve the Fork."
)


class Swarms(Driver):
    kind = SWARM
    Summary = SwarmSummary
    Details = SwarmDetails

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._work = parts.work
        self._creating: set[str] = set()
        self._open: dict[str, Swarm] = {}

    def named(self, name: str) -> Swarm:
        """Return the swarm with this name or id. Raises: NotFound, also if it has been removed or purged."""
        return self._swarm(self._work.with_files(name, SWARM).id)

    def _swarm(self, name: str) -> Swarm:
        if name not in self._open:
            self._open[name] = Swarm(Resources(self._parts, name))
        return self._open[name]

    async def create(self, given: Snapshot, name: str, policy: Policy, owner: Approver, actor: str, say: Say) -> str:
        """Return the Fork that becomes its first Revision when it is approved, as any other does."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
            raise BadInput(f"{name!r} cannot name a swarm: use up to 40 lower-case letters, digits and hyphens")
        swarm = f"swarm-{name}"
        if swarm in self._creating or queries.find(self._ledger, swarm):
            raise BadInput(f"there is already a swarm {name} in the ledger; give another with --name")
        self._controls.check(swarm)
        resources = Resources(self._parts, swarm)
        self._creating.add(swarm)
        try:
            await scratch.remove(resources.folder)  # an attempt that never reached the ledger
            definition, roots = await snapshots.install(resources, given, policy, say)
            heads = {agent: roots[f"agent/{agent}"] for agent in definition.members}
            source = forks.Source("snapshot", given.manifest.name, definition, policy, heads, heads, 0)
            fork, facts = await forks.created(resources, source, actor, say)
            created = SwarmCreated(id=swarm, description=given.manifest.description, owner=owner)
            workspaces = proposals.initialized(Journal(self._ledger, swarm), roots)
            await self._work.begin(Fact(created, actor, swarm), along_with=[*workspaces, *facts])
            show_budget(self._controls, policy, BUDGET_ADVICE, say)
            return fork
        finally:
            self._creating.discard(swarm)
            if resources.folder.exists() and not queries.find(self._ledger, swarm):
                await scratch.remove(resources.folder.rename(resources.home.scratch / new_id("old")))

    async def drive(self, name: str) -> Ending:
        await self._swarm(name).run()

    def ended(self, name: str, ending: Ending) -> SwarmStopped:
        return SwarmStopped(id=name, state=ending.state, detail=ending.detail)

    async def resume(self, work: Work, asked: NoChanges, actor: str, say: Say) -> None:
        await self._work.begin(Fact(SwarmResumed(id=work.id), actor, work.id))
        if main := self._swarm(work.id).main:
            show_budget(self._controls, main.setup.policy, BUDGET_ADVICE, say)

    async def send(self, work: Work, text: str, agent: str | None, actor: str) -> list[str]:
        return await chat.send(self._swarm(work.id).scope(), text, [agent] if agent else [], actor)

    async def summaries(self, listed: Sequence[Work]) -> list[SwarmSummary]:
        return [report.summary(self._swarm(work.id), work) for work in listed]

    async def details(self, work: Work) -> SwarmDetails:
        return report.details(self._swarm(work.id), work)

    def principals(self, work: Work) -> list[str]:
        return self._swarm(work.id).principals

    def volumes_ended(self, work: Work) -> Mapping[str, str | None]:
        """Return when each Fork was decided. Main's volumes hold its plugins' state, so they always stay."""
        found = self._ledger.rows("SELECT id, decided FROM forks WHERE swarm = ?", work.id)
        return {f"{work.id}.{row['id']}": row["decided"] for row in found}

    async def discard(self, work: Work) -> None:
        self._open.pop(work.id, None)
        await scratch.remove(Secrets(self._parts.home, work.id).folder)


def create(parts: Parts) -> list[Driver]:
    return [Swarms(parts)]
