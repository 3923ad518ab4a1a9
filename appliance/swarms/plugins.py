"""Runs a plugin in a sandbox of its own. Its command, its view and its runtime all live there, with its state."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from appliance import workers
from appliance.errors import BadInput, Failure
from appliance.ids import volume_of
from appliance.launch import rooms, runtime
from appliance.launch.controls import Interrupted
from appliance.launch.images import BASE
from appliance.launch.launcher import Job
from appliance.ledger.writer import Fact
from appliance.policy.model import Envelope, Policy
from appliance.swarms import messages
from appliance.swarms.definition import Binding, Message
from appliance.swarms.events import PluginEnded
from appliance.swarms.instance import Instance, scrubbed
from appliance.swarms.journal import MAIN, Journal
from appliance.swarms.resources import NODE, Resources, Setup
from appliance.swarms.workspaces import Workspaces
from sandbox.errors import SandboxError
from sandbox.spec import Command, Mount

CODE = "/plugin"
STATE = "/state"
STOP_SECONDS = 3
LONGEST_PAUSE = 3600


async def language(workspaces: Workspaces, binding: Binding) -> Literal["py", "mjs"]:
    """Raises: BadInput, if the pin lacks a file."""
    return await workers.run(workspaces.language, binding.commit, binding.id, binding.command)


def mode(binding: Binding, scope: str) -> str:
    return "mock" if binding.mode == "live" and scope != MAIN else binding.mode


def mocked(policy: Policy) -> Policy:
    """Return the policy with the plugin's limits kept and all its access removed."""
    return policy.having(plugin=Envelope(limits=policy.plugin.limits))


class Plugin:
    def __init__(self, resources: Resources, journal: Journal, setup: Setup, binding: Binding) -> None:
        self.resources = resources
        self.journal = journal
        self.setup = setup
        self.binding = binding
        self.principal = journal.principal(f"plugins/{binding.id}")
        self.state = "stopped"
        self.reason = ""
        self.retired = False
        self.view: str | None = None
        self._instance = self._new_instance()
        self._task: asyncio.Task[None] | None = None

    @property
    def fingerprint(self) -> object:
        """Return the settings that cannot change without a restart."""
        return self.binding.commit, self.binding.command, self.binding.mode, self.setup.policy, self.setup.images

    def _new_instance(self) -> Instance:
        actual = mode(self.binding, self.journal.scope)
        secrets = self.resources.secrets.of(self.binding.id) if actual == "live" else {}
        return Instance(self.binding, actual, secrets, self._emit if self.journal.scope == MAIN else None)

    def start(self, after: Sequence[asyncio.Task[None]] = ()) -> None:
        """Start the plugin once the tasks in `after`, which stop earlier users of its state, have ended."""
        if not self._task:
            self.state = "starting"
            self._instance = self._new_instance()
            self._task = self.resources.background.start("swarm plugin", lambda: self._keep_running(after))

    async def stop(self) -> None:
        if not (task := self._task):
            return
        instance = self._instance
        was_running = self.state == "running"
        self._task = None
        self.state = "stopped"
        try:
            with suppress(Failure, TimeoutError):
                await asyncio.wait_for(instance.ask(op="stop"), STOP_SECONDS if was_running else 0)
        finally:
            instance.end("it was stopped")
            task.cancel()
        await asyncio.wait([task])

    async def ask(self, **request: Any) -> Any:
        self.resources.controls.check(self.principal)
        if self.journal.scope != MAIN:
            self.start()
        return await self._instance.ask(**request)

    async def _emit(self, message: Message) -> None:
        name = self.binding.id
        source = (message.model_extra or {}).get("source")
        targets = [] if self.retired else self.setup.definition.ingress_of(name)
        if not isinstance(source, dict) or source.get("plugin") != name:
            raise BadInput(f"data.source.plugin must be {name}")
        if message.sender != f"plugin/{name}" and not str(message.sender).startswith("external/"):
            raise BadInput(f"a plugin speaks as plugin/{name}, or as external/...")
        if not targets or not set(message.recipients) <= set(targets):
            raise BadInput(f"the Definition lets {name} reach {', '.join(targets) or 'nobody'} here")
        ref = f"plugin/{name}#{str(source['externalRef'])[:200]}" if source.get("externalRef") else None
        if ref and self.journal.last(ref=ref):
            await self.resources.ledger.append()  # it is sent again, by a plugin that missed our answer
            return
        message = message.model_copy(update={"to": message.to or tuple(targets)})
        messages.check_deliverable(self.journal, message)
        effects = messages.sent(self.journal, f"plugin/{name}", [message], ref=ref)
        await self.resources.mailboxes.post(effects.mail, self.principal, self.journal.swarm, effects.facts)

    async def _keep_running(self, after: Sequence[asyncio.Task[None]]) -> None:
        resources = self.resources
        instance = self._instance
        pause = 0.5
        for task in after:
            await asyncio.shield(task)
        while True:
            await resources.controls.until_released(self.principal)
            began = time.monotonic()
            try:
                ending = await self._run(instance)
            except Interrupted as error:
                ending = str(error)
                pause = 0.25
            except (Failure, SandboxError, OSError) as error:
                ending = str(error)
            log = scrubbed(instance.log.decode(errors="replace"), instance.secrets)
            self.state = "failed"
            self.reason = f"{ending}\n{log[-500:]}".strip()
            instance.end(self.reason)
            ended = PluginEnded(id=f"{self.principal}/log", reason=ending)
            with suppress(Failure):
                await resources.ledger.append(Fact(ended, self.principal, self.journal.swarm, {"log": log.encode()}))
            pause = 1 if time.monotonic() - began > 60 else min(2 * pause, LONGEST_PAUSE)
            await asyncio.sleep(pause)
            self._instance = instance = self._new_instance()

    async def _run(self, instance: Instance) -> str:
        resources = self.resources
        policy = self.setup.policy
        is_python = await language(resources.workspaces, self.binding) == "py"
        argv = (
            runtime.python("appliance.swarms.guest.plugin") if is_python else ["node", f"{runtime.TARGET}/plugin.mjs"]
        )
        async with resources.checkouts.of(self.binding.commit) as code:
            job = Job(
                self.principal,
                "plugin",
                policy if instance.mode == "live" else mocked(policy),
                await resources.image(self.setup, BASE if is_python else NODE),
                Command(argv, {"PYTHONDONTWRITEBYTECODE": "1"}, STATE),
                self.journal.swarm,
                volume=resources.volumes.open(volume_of(self.principal), STATE),
                read_only=(resources.code, Mount(code, CODE)),
                routes=instance.routes(),
                room=self.principal,
                keeps={rooms.MEMBERS: ("harness",)},
                lasting=True,
            )
            async with resources.launcher.launch(job, instance.on_output) as session:
                await session.sandbox.close_stdin()
                session.door.caller.spawn(self._fetch_title(instance))
                return f"it {await session.wait()}"

    async def _fetch_title(self, instance: Instance) -> None:
        with suppress(Failure):
            title = await instance.ask(op="title")
            if self._task:
                self.state = "running"
                self.reason = ""
                self.view = str(title)[:100] if title else None
