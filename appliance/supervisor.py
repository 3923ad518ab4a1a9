"""Puts the parts together, recovers from whatever ended the last supervisor, and takes them apart again."""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from appliance import retention, workers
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
from appliance.launch.images import BASE, Images
from appliance.launch.launcher import Launcher
from appliance.ledger.checkpoint import Checkpoint
from appliance.ledger.writer import Fact, Ledger
from appliance.network import Network
from appliance.parts import Parts
from appliance.runs.runs import Runs
from appliance.skills.store import Skills
from appliance.swarms.swarms import Swarms
from appliance.turns.loop import Turns
from appliance.upkeep import systemd
from appliance.upkeep.collect import Collector
from appliance.upkeep.drain import drain
from appliance.upkeep.monitor import Monitor
from appliance.upkeep.publish import Publisher
from appliance.upkeep.settings import settings_of
from appliance.workflows.workflows import Workflows
from sandbox.engines.kubernetes.engine import Kubernetes
from sandbox.engines.local import EngineName, LocalEngine
from sandbox.errors import SandboxError
from sandbox.sandboxes import Sandboxes

COMMON_JOBS = ("appliance.repos.store", "appliance.tasks.importing", "appliance.workflows.history")
"""Modules that the workers' parent imports while the engine starts."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    engine: EngineName = "podman"
    base: str | None = None
    index: str | None = None
    network: Network = field(default_factory=Network)


@dataclass
class Supervisor:
    home: Home
    ledger: Ledger
    gateway: Gateway
    launcher: Launcher
    images: Images
    grading: Grading
    skills: Skills
    runs: Runs
    swarms: Swarms
    workflows: Workflows
    monitor: Monitor
    collector: Collector
    jobs: set[asyncio.Task[Any]] = field(default_factory=set)
    """Work that an operator is waiting for, which ends when the supervisor does."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    async def until_drained(self) -> None:
        """Call it once the API is listening."""
        systemd.notify("READY=1")
        await self.stopping.wait()
        seconds = settings_of(self.launcher.controls).drain
        systemd.notify(f"STOPPING=1\nEXTEND_TIMEOUT_USEC={(seconds + 60) * 10**6}")
        await drain(self.launcher, seconds)


@asynccontextmanager
async def supervise(home: Home, settings: Settings) -> AsyncIterator[Supervisor]:
    """The caller holds the home's lock."""
    async with AsyncExitStack() as stack:
        workers.pool.start(_folders_for_workers(home), COMMON_JOBS)
        stack.callback(workers.pool.close)
        ledger = Ledger(home.ledger, home.keys)
        stack.callback(ledger.close)
        engine = LocalEngine(settings.engine, home.engine)
        stack.push_async_callback(engine.close)
        await engine.open()
        network, controls, providers = settings.network, Controls(ledger), Providers(home.providers)
        publisher, since = Publisher(ledger, controls, network), ledger.committed
        await _recover(home, ledger, engine)
        stack.push_async_callback(_sign_off, ledger, engine, publisher)

        gateway = Gateway(ledger, providers, network, lambda: controls.host)
        proxy = Proxy(Router(network, lambda: [provider.url for provider in providers.all.values()]))
        services = Services(gateway, proxy, Mirror(settings.index, home.cache / "packages", network))
        cluster = Kubernetes(Checkpoint.claimed(ledger.checkpoint()).origin.rpartition("/")[2], home.scratch)
        stack.push_async_callback(cluster.close)
        launcher = Launcher(Sandboxes(engine, home.volumes, cluster), ledger, controls, services, network)
        images = Images(engine, ledger)
        background = Background()
        for close in (gateway.close, proxy.close, launcher.volumes.close, launcher.pool.close, background.close):
            stack.push_async_callback(close)
        await launcher.volumes.start(engine_is_shared=settings.engine == "docker")
        if settings.base:
            await images.add(BASE, settings.base, "appliance")
        grading = Grading(home, launcher, images)
        skills = Skills(home, launcher, images)
        parts = Parts(launcher, images, grading, Turns(home, launcher), skills, background)
        runs, swarms, workflows = drivers = Runs(home, parts), Swarms(home, parts), Workflows(home, parts)
        for driver in drivers:
            stack.push_async_callback(driver.close)

        monitor, collector = Monitor(home, launcher, publisher, background, since), Collector(home, launcher)
        monitor.start()
        background.start("retention", lambda: retention.enforce(ledger, controls))
        background.start("checkpoint publisher", publisher.work)
        background.start("pod reaper", lambda: _reap_pods(cluster, controls))
        supervisor = Supervisor(
            home, ledger, gateway, launcher, images, grading, skills, runs, swarms, workflows, monitor, collector
        )
        stack.push_async_callback(cancel_all, supervisor.jobs)
        for driver in drivers:
            driver.resume_interrupted()
        yield supervisor


def _folders_for_workers(home: Home) -> workers.Folders:
    writable = home.runs, home.swarms, home.workflows, home.skills, home.cache
    return workers.Folders(secret=(home.keys, home.providers), writable=writable, temporary=home.scratch)


async def _recover(home: Home, ledger: Ledger, engine: LocalEngine) -> None:
    """Remove what a crash left behind, and close what it left open in the ledger."""
    reaped = await engine.reap()
    shutil.rmtree(home.scratch, ignore_errors=True)
    for leftover in (
        path for kind in (home.runs, home.swarms, home.workflows) for path in kind.glob("*/git/incoming-*")
    ):
        shutil.rmtree(leftover)
    for folder in (home.scratch, home.runs, home.cache):
        folder.mkdir(exist_ok=True)
    endings: dict[str, tuple[str, dict[str, Any]]] = {
        "sandboxes": ("sandbox.ended", {"cause": "lost", "exit_code": None, "problem": "the supervisor ended"}),
        "turns": (
            "turn.ended",
            {"outcome": "interrupted", "detail": "the supervisor ended", "consumed": []},
        ),
    }
    closed = [
        Fact(kind, row["principal"], {"id": row["id"], **data}, row["run"])
        for table, (kind, data) in endings.items()
        for row in ledger.rows(f"SELECT * FROM {table}")
    ]
    started = {
        "version": version("sandbox-appliance"),
        "engine": engine.name,
        "rootful": engine.rootful,
        "reaped": reaped,
    }
    await ledger.append(Fact("supervisor.started", "appliance", started), *closed)


async def _reap_pods(cluster: Kubernetes, controls: Controls) -> None:
    """Beside other work, so that a cluster which is down does not keep the appliance from starting."""
    while place := placement.cluster(controls.host):
        try:
            return await cluster.reap(place)
        except SandboxError as error:
            log.warning("pods from before this start are not yet removed: %s", error)
            await asyncio.sleep(60)


async def _sign_off(ledger: Ledger, engine: LocalEngine, publisher: Publisher) -> None:
    await engine.reap()
    await ledger.append(Fact("supervisor.stopped", "appliance", {}))
    await publisher.publish()
    log.info("supervisor.stopped")
