"""Creates swarms, and keeps those of this home at work."""

import asyncio
import re

from appliance.errors import BadInput, NotFound
from appliance.home import Home
from appliance.ids import new_id
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.policy.host import Approver
from appliance.policy.model import Policy
from appliance.swarms import forks, proposals, snapshots
from appliance.swarms.journal import Journal
from appliance.swarms.resources import Resources
from appliance.swarms.snapshots import Snapshot
from appliance.swarms.swarm import Swarm
from appliance.workers import scratch


class Swarms:
    def __init__(self, home: Home, parts: Parts) -> None:
        self._home, self._parts, self._ledger = home, parts, parts.launcher.ledger
        self._creating: set[str] = set()
        self.all: dict[str, Swarm] = {}

    def __getitem__(self, name: str) -> Swarm:
        """By its name or its id."""
        if swarm := self.all.get(f"swarm-{name}") or self.all.get(name):
            return swarm
        raise NotFound(f"there is no swarm {name}; `appliance swarm list` shows them")

    def resume_interrupted(self) -> None:
        for row in list(self._ledger.rows("SELECT id FROM swarms ORDER BY seq")):
            self._open(self._resources(row["id"]))

    def _resources(self, swarm: str) -> Resources:
        return Resources(self._home, self._parts, swarm)

    def _open(self, resources: Resources) -> None:
        swarm = self.all[resources.swarm] = Swarm(resources)
        if not swarm.journal.row["stopped"]:
            swarm.start()

    async def create(self, given: Snapshot, name: str, policy: Policy, owner: Approver, actor: str, say: Say) -> str:
        """Returns the Fork that becomes its first Revision when it is approved, as any other does."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
            raise BadInput(f"{name!r} cannot name a swarm: use up to 40 lower-case letters, digits and hyphens")
        if (swarm := f"swarm-{name}") in {*self.all, *self._creating}:
            raise BadInput(f"there is already a swarm {name}; give another with --name")
        self._parts.launcher.controls.check(swarm)
        resources = self._resources(swarm)
        self._creating.add(swarm)
        try:
            await scratch.remove(resources.folder)  # an attempt that never reached the ledger
            definition, roots = await snapshots.install(resources, given, policy, say)
            heads = {agent: roots[f"agent/{agent}"] for agent in definition.members}
            source = forks.Source("snapshot", given.manifest.name, definition, policy, heads, heads, 0)
            fork = await forks.created(resources, source, actor, say)
            data = {"id": swarm, "description": given.manifest.description, "owner": owner.model_dump()}
            workspaces = proposals.initialized(Journal(self._ledger, swarm), roots)
            recorded = self._ledger.append(Fact("swarm.created", actor, data, swarm), *workspaces, *fork)
            recorded.add_done_callback(lambda done: None if done.exception() else self._open(resources))
            await asyncio.shield(recorded)
            return str(fork[-1].data["id"])
        finally:
            self._creating.discard(swarm)
            if resources.folder.exists() and not self._ledger.value("SELECT 1 FROM swarms WHERE id = ?", swarm):
                await scratch.remove(resources.folder.rename(resources.home.scratch / new_id("old")))

    async def close(self) -> None:
        await asyncio.gather(*(swarm.close() for swarm in self.all.values()))
