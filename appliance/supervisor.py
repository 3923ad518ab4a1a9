"""Puts the parts together, recovers from whatever ended the last supervisor, and takes them apart again."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, TypeVar

from appliance import kinds, workers
from appliance.background import Background, cancel_all
from appliance.door.door import Services
from appliance.egress.mirror import Mirror
from appliance.egress.proxy import Proxy
from appliance.egress.routing import Router
from appliance.gateway.gateway import Gateway
from appliance.gateway.providers import Providers
from appliance.grading.grader import Grading
from appliance.home import Home
from appliance.launch import placement
from appliance.launch.controls import Controls
from appliance.launch.events import SandboxEnded
from appliance.launch.images import BASE, Images
from appliance.launch.launcher import Launcher
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.writer import Fact, Ledger
from appliance.network import Network
from appliance.parts import Parts
from appliance.skills.store import Skills
from appliance.turns.events import TurnEnded
from appliance.turns.loop import Turns
from appliance.turns.mail import Mailboxes
from appliance.turns.preflight import Models
from appliance.upkeep import systemd
from appliance.upkeep.collect import Collector
from appliance.upkeep.drain import drain
from appliance.upkeep.events import SupervisorStarted, SupervisorStopped
from appliance.upkeep.monitor import Monitor
from appliance.upkeep.publish import Publisher
from appliance.upkeep.settings import settings_of
from appliance.work import retention
from appliance.work.driver import Driver
from appliance.work.manager import Manager
from appliance.work.removal import Remover
from sandbox.engines.kubernetes.engine import Kubernetes
from sandbox.engines.local import EngineName, LocalEngine
from sandbox.errors import SandboxError
from sandbox.sandboxes import Sandboxes

COMMON_JOBS = ("appliance.repos.store", "appliance.tasks.importing", "appliance.workflows.history")
"""Modules that the workers' parent imports while the engine starts."""
D = TypeVar("D", bound=Driver)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    engine: EngineName = "podman"
    base: str | None = None
    index: str | None = None
    network: Network = field(default_factory=Network)


@dataclass(frozen=True)
class Supervisor(Parts):
    """The parts, with those that only the API needs."""

    engine: LocalEngine
    gateway: Gateway
    remover: Remover
    monitor: Monitor
    collector: Collector
    jobs: set[asyncio.Task[Any]] = field(default_factory=set)
    """Work that an operator is waiting for, which ends when the supervisor does."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def driver(self, wanted: type[D]) -> D:
        driver = self.work.drivers[wanted.kind.name]
        assert isinstance(driver, wanted)
        return driver

    async def until_drained(self) -> None:
        """Call it once the API is listening."""
        systemd.notify("READY=1")
        await self.stopping.wait()
        seconds = settings_of(self.controls).drain
        systemd.notify(f"STOPPING=1\nEXTEND_TIMEOUT_USEC={(seconds + 60) * 10**6}")
        await drain(self.launcher, self.ledger, seconds)


@asynccontextmanager
async def supervise(home: Home, settings: Settings) -> AsyncIterator[Supervisor]:
    """Run a supervisor for the length of the block. The caller holds the home's lock."""
    async with AsyncExitStack() as stack:
        workers.pool.start(_folders_for_workers(home), COMMON_JOBS)
        stack.callback(workers.pool.close)
        ledger = Ledger(home.ledger, home.keys)
        stack.callback(ledger.close)
        engine = LocalEngine(settings.engine, home.engine)
        stack.push_async_callback(engine.close)
        await engine.open()
        network = settings.network
        controls = Controls(ledger)
        providers = Providers(home.providers)
        publisher = Publisher(ledger, controls, network)
        since = ledger.committed
        await _recover(home, ledger, engine)
        stack.push_async_callback(_record_stop, ledger, engine, publisher)

        gateway = Gateway(ledger, providers, network, lambda: controls.host)
        proxy = Proxy(Router(network, lambda: [provider.url for provider in providers.all.values()]))
        services = Services(gateway, proxy, Mirror(settings.index, home.cache / "packages", network))
        cluster = Kubernetes(Checkpoint.claimed(ledger.checkpoint()).origin.rpartition("/")[2], home.scratch)
        stack.push_async_callback(cluster.close)
        sandboxes = Sandboxes(engine, home.volumes, cluster)
        volumes = sandboxes.volumes
        launcher = Launcher(sandboxes, ledger, controls, services, network)
        images = Images(engine, ledger)
        background = Background()
        for close in (gateway.close, proxy.close, volumes.close, launcher.pool.close, background.close):
            stack.push_async_callback(close)
        await volumes.start(engine_is_shared=settings.engine == "docker")
        if settings.base:
            await images.add(BASE, settings.base, "appliance")

        mailboxes = Mailboxes(ledger)
        parts = Parts(
            home=home,
            ledger=ledger,
            controls=controls,
            launcher=launcher,
            volumes=volumes,
            images=images,
            listeners=network.listeners,
            background=background,
            mailboxes=mailboxes,
            models=Models(providers, controls),
            turns=Turns(home, ledger, controls, launcher, volumes, mailboxes),
            grading=Grading(home, ledger, controls, launcher, volumes, images),
            skills=Skills(home, ledger, launcher, images),
            work=Manager(ledger, controls, launcher, mailboxes),
        )
        for module in kinds.modules("drivers"):
            parts.work.register(module.create(parts))
        stack.push_async_callback(parts.work.close)

        supervisor = Supervisor(
            **vars(parts),
            engine=engine,
            gateway=gateway,
            remover=Remover(home, ledger, controls, parts.work, gateway, volumes),
            monitor=Monitor(parts, engine, publisher, since),
            collector=Collector(parts, is_rootless_podman=engine.name == "podman" and os.geteuid() != 0),
        )
        supervisor.monitor.start()
        background.start("unfinished removals", supervisor.remover.finish_interrupted)
        background.start("retention", lambda: retention.enforce(ledger, controls))
        background.start("checkpoint publisher", publisher.work)
        background.start("pod reaper", lambda: _reap_pods(cluster, controls))
        stack.push_async_callback(cancel_all, supervisor.jobs)
        parts.work.resume_interrupted()
        yield supervisor


def _folders_for_workers(home: Home) -> workers.Folders:
    writable = *home.work_folders(), home.skills, home.cache
    return workers.Folders(secret=(home.keys, home.providers), writable=writable, temporary=home.scratch)


async def _recover(home: Home, ledger: Ledger, engine: LocalEngine) -> None:
    """Remove what a crash left behind, and close what it left open in the ledger."""
    reaped = await engine.reap()
    shutil.rmtree(home.scratch, ignore_errors=True)
    for folder in (home.scratch, home.cache, *home.work_folders()):
        folder.mkdir(exist_ok=True)
    for leftover in (path for folder in home.work_folders() for path in folder.glob("*/git/incoming-*")):
        shutil.rmtree(leftover)
    cause = "the supervisor ended"
    closed = [
        Fact(SandboxEnded(id=row["id"], cause="lost", problem=cause), row["principal"], row["run"])
        for row in ledger.rows("SELECT * FROM sandboxes")
    ]
    closed += [
        Fact(TurnEnded(id=row["id"], outcome="interrupted", detail=cause, consumed=[]), row["principal"], row["run"])
        for row in ledger.rows("SELECT * FROM turns")
    ]
    started = SupervisorStarted(
        version=version("sandbox-appliance"), engine=engine.name, rootful=engine.rootful, reaped=reaped
    )
    await ledger.append(Fact(started, "appliance"), *closed)


async def _reap_pods(cluster: Kubernetes, controls: Controls) -> None:
    """Remove leftover pods. This runs in the background, so that a cluster which is down does not delay the start."""
    while place := placement.cluster(controls.host):
        try:
            await cluster.reap(place)
            return
        except SandboxError as error:
            log.warning("pods from before this start are not yet removed: %s", error)
            await asyncio.sleep(60)


async def _record_stop(ledger: Ledger, engine: LocalEngine, publisher: Publisher) -> None:
    await engine.reap()
    await ledger.append(Fact(SupervisorStopped(), "appliance"))
    await publisher.publish()
    log.info("supervisor.stopped")
