"""What a swarm's Main and Forks share, and what each of them runs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from appliance.errors import Failure
from appliance.home import Home, write_private
from appliance.launch import runtime
from appliance.ledger.reader import Reader
from appliance.parts import Parts
from appliance.policy.model import Policy
from appliance.swarms import SWARM
from appliance.swarms.checkouts import Checkouts
from appliance.swarms.definition import Definition
from appliance.swarms.workspaces import Workspaces

NODE = "node"


@dataclass(frozen=True)
class Setup:
    """All that a Revision or a Fork fixes, but for its agents' heads."""

    definition: Definition
    policy: Policy
    images: Mapping[str, str]

    @classmethod
    def of(cls, ledger: Reader, data: Mapping[str, Any]) -> Self:
        """Read the setup from a Revision's statement, or from the event that made a Fork."""
        policy = Policy.model_validate_json(str(ledger.setting(f"policy/{data['policy']}")))
        return cls(Definition.model_validate(data["definition"]), policy, data["images"])


class Secrets:
    """Plugins' secrets, which are kept with the appliance's keys, and never in the ledger."""

    def __init__(self, home: Home, swarm: str) -> None:
        self.folder = home.keys / "plugins" / swarm

    def of(self, plugin: str) -> dict[str, str]:
        path = self.folder / f"{plugin}.json"
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def change(self, plugin: str, name: str, value: str | None) -> None:
        kept = {key: each for key, each in (self.of(plugin) | {name: value}).items() if each is not None}
        write_private(self.folder / f"{plugin}.json", json.dumps(kept).encode())


class Resources:
    def __init__(self, parts: Parts, swarm: str) -> None:
        home = parts.home
        self.swarm = swarm
        self.home = home
        self.ledger = parts.ledger
        self.controls = parts.controls
        self.launcher = parts.launcher
        self.volumes = parts.volumes
        self.images = parts.images
        self.listeners = parts.listeners
        self.background = parts.background
        self.mailboxes = parts.mailboxes
        self.turns = parts.turns
        self.grading = parts.grading
        self.code = runtime.for_agents(home.cache / "code", "appliance.swarms.guest.main")
        self.folder = home.folder_of(SWARM, swarm)
        self.graders = self.folder / "graders"
        self.workspaces = Workspaces(self.folder / "git")
        self.checkouts = Checkouts(self.workspaces, home.scratch / swarm)
        self.secrets = Secrets(home, swarm)

    async def image(self, setup: Setup, name: str) -> str:
        """Return the pinned image. Only Node can lack a pin: an agent may write its first context.ts at any time."""
        if name not in setup.images:
            return await self.images.resolve(name, lambda _: None)
        if not await self.images.exists(setup.images[name]):
            raise Failure(f"the engine no longer has the pinned image {name}; approve a new Fork to pin today's")
        return setup.images[name]
