"""A task's dependencies, installed once in a setup sandbox and mounted read-only from then on."""

import asyncio
import hashlib
import json
from collections import defaultdict
from typing import Literal

from appliance.errors import Failure
from appliance.grading.events import EnvironmentBuilt
from appliance.ids import new_id
from appliance.launch import runtime
from appliance.launch.controls import Controls
from appliance.launch.images import Say
from appliance.launch.launcher import Job, Launcher
from appliance.ledger.writer import Fact, Ledger
from appliance.policy.model import Policy
from appliance.tasks.snapshot import GRADER, SEED, Snapshot
from graders import archive, places
from sandbox.live import Stream
from sandbox.spec import Command, Mount
from sandbox.volumes import Volumes

Side = Literal["workspace", "grader"]
"""The workspace's environment is for harnesses and candidates. A grader's is built apart, with more in it."""

VENV = f"{places.ENVIRONMENT}/venv"


def use(environment: Mount | None) -> tuple[tuple[Mount, ...], dict[str, str]]:
    """Return the mounts and variables that a sandbox needs to use an environment."""
    return ((environment,), {"PATH": f"{VENV}/bin:$PATH", "VIRTUAL_ENV": VENV}) if environment else ((), {})


class Environments:
    def __init__(self, ledger: Ledger, controls: Controls, launcher: Launcher, volumes: Volumes, code: Mount) -> None:
        self._ledger = ledger
        self._controls = controls
        self._launcher = launcher
        self._volumes = volumes
        self._code = code
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ensure(
        self, task: Snapshot, side: Side, image: str, policy: Policy, principal: str, say: Say
    ) -> Mount | None:
        commands = {
            "workspace": list(task.config.workspace.setup),
            "grader": list(task.config.grader.setup) if side == "grader" else [],
        }
        if any(entry.path == "pyproject.toml" for entry in archive.read(str(task.folder / SEED))):
            commands["workspace"].append("uv pip install --requirements pyproject.toml")
        if not any(commands.values()):
            return None
        inputs = (SEED, GRADER) if commands["grader"] else (SEED,)
        access = self._controls.effective(policy).setup.model_dump(mode="json", exclude={"limits"})
        recipe = [side, image, commands, [task.digests[name] for name in inputs], access]
        key = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()

        async with self._building[key]:
            name = self._ledger.setting(f"environment/{key}")
            if not name or not self._volumes.exists(name):
                say(f"installing the {side}'s dependencies")
                name = new_id("environment")
                files = {"checkout": task.folder / SEED} | (
                    {GRADER: task.folder / GRADER} if commands["grader"] else {}
                )
                command = Command(
                    runtime.python("graders.environment"), inputs={"job.json": json.dumps(commands).encode(), **files}
                )
                volume = self._volumes.open(name, places.ENVIRONMENT)
                job = Job(f"{principal}/setup", "setup", policy, image, command, volume=volume, read_only=(self._code,))
                try:
                    log = await self._install(job, say)
                except BaseException:
                    await self._volumes.remove(name)
                    raise
                built = EnvironmentBuilt(id=key, side=side, volume=name, commands=commands)
                kept = await self._ledger.keep_all({"log": log})
                await self._ledger.append(Fact(built, job.principal, blobs=kept))
        return Mount(self._volumes.open(name, places.ENVIRONMENT).mounts[0].source, places.ENVIRONMENT)

    async def _install(self, job: Job, say: Say) -> bytes:
        log = bytearray()

        async def follow(stream: Stream, data: bytes) -> None:
            log.extend(data)
            if stream == "stdout" and data.startswith(b"$ "):
                say(f"  {data.splitlines()[0][:200].decode(errors='replace')}")

        async with self._launcher.launch(job, follow) as session:
            await session.sandbox.close_stdin()
            outcome = await session.wait()
        if not outcome.succeeded:
            refusals = [f"refused: {reason}" for reason in session.door.caller.refusals[:5]]
            raise Failure("\n".join([f"setup {outcome}:", log[-3000:].decode(errors="replace").strip(), *refusals]))
        return bytes(log)
