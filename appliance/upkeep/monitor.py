"""What a monitoring system sees: the health check, the metrics, and milestones in the log."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import get_args

from aiohttp import web

from appliance import kinds, workers
from appliance.documents import Model
from appliance.ledger.writer import DISK_FULL
from appliance.parts import Parts
from appliance.policy.model import Role
from appliance.upkeep import metrics
from appliance.upkeep.lag import Lag
from appliance.upkeep.publish import Publisher
from appliance.upkeep.settings import settings_of
from sandbox.engines import HostEngine
from sandbox.errors import SandboxError

WATCH_SECONDS = 1
PROBE_SECONDS = 15
STUCK_SECONDS = 600
LOGGED = ("supervisor", "key", "policy", "provider", "halt", "hold", "backup", "garbage", "work", *kinds.by_name())
MILESTONES = f"""SELECT seq, type, CAST(line AS TEXT) ->> 'actor' AS actor, subject AS id FROM events
    WHERE seq > ? AND seq <= ? AND substr(type, 1, instr(type, '.') - 1) IN {LOGGED}"""
log = logging.getLogger(__name__)


class Check(Model):
    name: str
    ok: bool
    detail: str


class Health(Model):
    ok: bool
    checks: list[Check]


class Monitor:
    def __init__(self, parts: Parts, engine: HostEngine, publisher: Publisher, since: int) -> None:
        """`since` is the last event before this supervisor's."""
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._launcher = parts.launcher
        self._volumes = parts.volumes
        self._listeners = parts.listeners
        self._tasks = parts.background
        self._work = parts.work
        self._engine = engine
        self._publisher = publisher
        self._logged = since
        self._lag = Lag()
        self._counters = metrics.Counters(parts.home.ledger, since)
        self._engine_problem: str | None = None
        self._port_problem: str | None = None

    def health(self) -> Health:
        ledger = self._ledger
        publisher = self._publisher
        settings = settings_of(self._controls)
        lost = ledger.write_error and f"some events could not be written ({ledger.write_error}); then restart"
        published = f"{publisher.size} events at {publisher.time}" if settings.checkpoints_to else "not set up"
        why_limits_are_soft = self._volumes.why_limits_are_soft
        limits = (
            f"limits are only measured, because {why_limits_are_soft}" if why_limits_are_soft else "limits are hard"
        )
        restarts = self._tasks.restarts.total()
        found = {
            "ledger": (lost, f"{ledger.committed} events"),
            "disk": (
                None if ledger.has_room() else DISK_FULL,
                f"{ledger.reserve.free_bytes() >> 20} MiB free; {limits}",
            ),
            "engine": (self._engine_problem, f"{self._engine.name} answers"),
            "queue": self._check_queue(),
            "tasks": ("; ".join(self._tasks.problems()), f"{self._tasks.running} running, {restarts} restarted"),
            "checkpoints": (publisher.problem, published),
            "metrics": (self._port_problem, f"on port {settings.metrics_port}" if settings.metrics_port else "no port"),
        }
        checks = [Check(name=name, ok=not problem, detail=problem or fine) for name, (problem, fine) in found.items()]
        return Health(ok=all(check.ok for check in checks), checks=checks)

    def _check_queue(self) -> tuple[str | None, str]:
        """Return a problem, if any, and a detail. Only a long wait for work that may never end is a problem."""
        waiting = self._launcher.queue.waiting()
        if not waiting:
            return None, "nothing is waiting"
        stuck = [each for each in waiting if each.stuck and each.seconds >= STUCK_SECONDS]
        longest = max(stuck or waiting, key=lambda each: each.seconds)
        detail = f"{len(waiting)} waiting; {longest.principal} has for {longest.seconds} s: {longest.reason}"
        return detail if stuck else None, detail

    async def metrics(self) -> bytes:
        launcher = self._launcher
        ledger = self._ledger
        longest_wait = max((each.seconds for each in launcher.queue.waiting()), default=0)
        gauges: dict[str, tuple[str, float]] = {
            "launches_queued": ("Launches waiting for memory.", len(launcher.queue)),
            "longest_wait_seconds": ("The longest wait in the queue now.", longest_wait),
            "memory_promised_bytes": ("Memory promised to sandboxes.", launcher.queue.promised),
            "memory_capacity_bytes": ("Memory that can be promised.", launcher.queue.capacity),
            "loop_lag_seconds": ("The event loop's longest delay in the last minute.", self._lag.worst),
            "loop_delay_seconds_total": ("The sum of the event loop's delays.", self._lag.total),
            "workers_busy": ("Workers that have a job.", workers.pool.shares.busy),
            "worker_jobs_queued": ("Jobs waiting for a worker.", workers.pool.shares.waiting),
            "halts": ("Halts in force.", len(self._controls.halts)),
            "disk_free_bytes": ("Free space for the ledger.", ledger.reserve.free_bytes()),
            "ledger_events": ("Events in the ledger.", ledger.committed),
            "ledger_published_events": ("Events under the last published checkpoint.", self._publisher.size),
        }
        for driver in self._work.drivers.values():
            gauges |= driver.gauges()
        families: dict[str, metrics.Family] = {name: (about, (), {(): n}) for name, (about, n) in gauges.items()}
        running = Counter(work.kind for work in self._work.listing(state="running"))
        by_kind: metrics.Series = {(kind,): running[kind] for kind in self._work.drivers}
        families["work_active"] = "Work that has not ended.", ("kind",), by_kind
        roles = Counter(session.job.role for session in launcher.sessions)
        families["sandboxes"] = "Sandboxes at work.", ("role",), {(role,): roles[role] for role in get_args(Role)}
        restarts: metrics.Series = {(name,): count for name, count in self._tasks.restarts.items()}
        families["task_restarts_total"] = "Background tasks that died and were started again.", ("task",), restarts
        families["healthy"] = "Whether a check passes.", ("check",), {(c.name,): c.ok for c in self.health().checks}
        return metrics.render(families | await self._counters.until(ledger.committed))

    def start(self) -> None:
        self._tasks.start("milestone log", self._keep_log)
        self._tasks.start("engine probe", self._probe_engine)
        self._tasks.start("metrics port", self._serve)
        self._tasks.start("loop lag", self._lag.measure)

    def _log_milestones(self) -> None:
        if self._logged < self._ledger.committed:
            for event in self._ledger.rows(MILESTONES, self._logged, self._ledger.committed):
                log.info(event.pop("type"), extra={"fields": event})
            self._logged = self._ledger.committed

    async def _keep_log(self) -> None:
        had_room = True
        while True:
            try:
                await asyncio.sleep(WATCH_SECONDS)
            finally:
                self._log_milestones()
            if (has_room := self._ledger.has_room()) != had_room:
                log.warning("there is room on the disk again" if has_room else DISK_FULL)
                had_room = has_room

    async def _probe_engine(self) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            try:
                await self._engine.image_id("localhost/appliance/probe")
                self._engine_problem = None
            except SandboxError as error:
                log.warning("the engine does not answer: %s", error)
                self._engine_problem = str(error)

    async def _serve(self) -> None:
        """Serve metrics on whatever port the host policy names at the time."""
        controls = self._controls
        while True:
            port = settings_of(controls).metrics_port
            self._port_problem = None
            async with AsyncExitStack() as stack:
                try:
                    if port:
                        await stack.enter_async_context(self._listening(port))
                except OSError as error:
                    self._port_problem = f"cannot listen on port {port}: {error.strerror}"
                with suppress(TimeoutError):
                    async with asyncio.timeout(PROBE_SECONDS if self._port_problem else None):
                        while settings_of(controls).metrics_port == port:
                            await controls.changed()

    @asynccontextmanager
    async def _listening(self, port: int) -> AsyncIterator[None]:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", port).start()
            self._listeners.ports.add(port)
            stack.callback(self._listeners.ports.discard, port)
            yield

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        """Answer /metrics and /health. Any local account may ask, so a failing check is named without its detail."""
        if request.method == "GET" and request.path == "/metrics":
            return web.Response(body=await self.metrics(), headers={"content-type": metrics.CONTENT_TYPE})
        if request.method == "GET" and request.path == "/health":
            failing = [check.name for check in self.health().checks if not check.ok]
            return web.json_response({"ok": not failing, "failing": failing}, status=503 if failing else 200)
        return web.Response(status=404, text="only GET /metrics and GET /health are served here\n")
