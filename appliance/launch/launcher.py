"""Runs a job in a sandbox under its role's envelope, on the record."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field, replace

from appliance.caller import Caller
from appliance.door import environment
from appliance.door.door import Door, Routes, Services
from appliance.ids import within
from appliance.launch import events, notices, placement, rooms
from appliance.launch.controls import HALTED, Controls, Interrupted
from appliance.launch.memory import Claim
from appliance.launch.queue import AdmissionQueue, Ticket
from appliance.ledger.writer import DISK_FULL, Fact, Ledger, LedgerError
from appliance.network import Network
from appliance.policy import ceiling
from appliance.policy.model import Policy, Role
from sandbox.errors import LaunchRefused, SandboxError
from sandbox.live import OutputSink, Sandbox
from sandbox.pool import Pool
from sandbox.sandboxes import AttestationFailed, Sandboxes
from sandbox.spec import INPUTS, Command, Mount, Outcome, Placement, Spec, Volume

INTERRUPTIONS = {
    "halted": "it was halted by the operator",
    "policy": "the host policy narrowed its limits",
    "room": "the host policy raised its limits, so it must wait for more memory",
    "stopped": "it was stopped",
    "full": DISK_FULL,
}
LONGEST_NOTICE_SECONDS = 60
GRADING_CPU_WEIGHT = 4
"""A score may depend on time, and an agent waits for it, so grading gets a larger share of the processor."""

Rooms = Mapping[str, tuple[Role, ...]]
"""The roles that must fit in each room together, by the room's name."""


@dataclass(frozen=True)
class Job:
    principal: str
    role: Role
    policy: Policy
    """The policy as requested. The host's ceiling is applied at launch, and again whenever it changes."""
    image: str
    command: Command
    run: str | None = None
    turn: str | None = None
    max_calls: int | None = None
    volume: Volume | None = None
    read_only: tuple[Mount, ...] = ()
    host_folders: tuple[Mount, ...] = ()
    routes: Routes = field(default_factory=dict)
    sockets: Mapping[str, Callable[[], asyncio.Protocol]] = field(default_factory=dict)
    reserve_for: tuple[Role, ...] | None = None
    """The roles whose memory this job holds: by default its own."""
    room: str | None = None
    """The room that others keep for it. A grader's is always the one for grading."""
    keeps: Rooms = field(default_factory=dict)
    """Rooms for the sandboxes that it will wait on."""
    lasting: bool = False
    """Whether it may run for days without using a model or a grader, as a script that waits for an answer does."""
    spares_for: str | None = None
    """Who wants another sandbox like this one kept ready: by default its run, if it has one."""

    @property
    def work(self) -> str:
        """Return the id of the work that the job is part of."""
        return self.principal.partition("/")[0]


@dataclass(eq=False)
class Session:
    """A job whose command has started."""

    job: Job
    sandbox: Sandbox
    door: Door
    ticket: Ticket

    async def wait(self) -> Outcome:
        """Raises: Interrupted, SandboxError. Neither says anything about the command."""
        outcome = await self.sandbox.wait()
        if outcome.cause in INTERRUPTIONS:
            raise Interrupted(INTERRUPTIONS[outcome.cause])
        if not outcome.succeeded and not self.door.caller.ledger.has_room():
            raise Interrupted(DISK_FULL)
        return outcome

    def end(self, cause: str) -> None:
        self.door.cut()
        self.sandbox.kill(cause)


class Launcher:
    def __init__(
        self, sandboxes: Sandboxes, ledger: Ledger, controls: Controls, services: Services, network: Network
    ) -> None:
        self._ledger = ledger
        self._controls = controls
        self._services = services
        self._network = network
        self._engine_for = sandboxes.engine_for
        self._paused: dict[str, list[asyncio.Event]] = {}
        """For each paused volume, the events that must be set before a sandbox may write to it again."""
        self.pool = Pool(sandboxes)
        self.queue = AdmissionQueue()
        self.sessions: set[Session] = set()
        self.draining = False

    @asynccontextmanager
    async def launch(self, job: Job, output: OutputSink) -> AsyncIterator[Session]:
        """Start the job in a sandbox that lives as long as the block.

        Raises: Interrupted, SandboxError, LedgerError.
        """
        if self.draining and job.role == "harness":
            await asyncio.Future()  # the supervisor is stopping, and will cancel this
        self._controls.check(job.principal)
        async with AsyncExitStack() as stack:
            ticket = stack.enter_context(self.queue.enter(job.work, job.principal, job.role, self._claim(job)))
            await self._until_admitted(job, ticket)
            self._controls.check(job.principal)
            sandbox = await self._prepare(job)
            stack.callback(self.pool.discard, sandbox)

            policy = self._controls.effective(job.policy)
            grant = ceiling.grant(policy, job.role, self._controls.host)
            caller = Caller(
                self._ledger,
                job.principal,
                grant,
                sandbox.name,
                sandbox.kill,
                job.run,
                job.turn,
                calls_left=job.max_calls,
                space=sandbox.space,
            )
            if sandbox.space:
                sandbox.space.stored = self._stored_for(job)
            session = Session(job, sandbox, Door(caller, self._services, job.routes), ticket)
            self.sessions.add(session)
            stack.callback(self.sessions.discard, session)
            self._enforce(session)  # the operator may have acted while it was being prepared

            started = self._record_start(session, policy)
            stack.push_async_callback(self._record_end, session)
            await started
            while job.volume and (pauses := self._paused.get(job.volume.path.name)):
                await pauses[0].wait()
            if not sandbox.ended:
                await sandbox.start(await self._connect(session), output)
            yield session

    async def run(self, job: Job, output: OutputSink, stdin: bytes = b"") -> Outcome:
        async with self.launch(job, output) as session:
            await session.sandbox.write(stdin)
            await session.sandbox.close_stdin()
            return await session.wait()

    @asynccontextmanager
    async def paused(self, volume: str) -> AsyncIterator[None]:
        """Keep every sandbox from writing to a volume during the block, so that a copy of it is of one moment."""
        over = asyncio.Event()
        pauses = self._paused.setdefault(volume, [])
        pauses.append(over)
        writers = [each.sandbox for each in self.sessions if each.job.volume and each.job.volume.path.name == volume]
        try:
            for sandbox in writers:
                await sandbox.pause()
            yield
        finally:
            pauses.remove(over)
            over.set()
            if not pauses:
                del self._paused[volume]
                for sandbox in writers:
                    sandbox.unpause()

    async def halt(self, scope: str, actor: str) -> int:
        """Kill first and record after, so that a full disk cannot keep anything running."""
        self._controls.halts.add(scope)
        hit = [session for session in self.sessions if within(session.job.principal, scope)]
        self.queue.reject(lambda ticket: within(ticket.principal, scope), Interrupted(HALTED))
        self.enforce()
        self.pool.drain(lambda owner: within(owner, scope))
        killed = [session.sandbox.name for session in hit]
        await self._ledger.append(Fact(events.HaltEngaged(scope=scope, killed=killed), actor))
        return len(hit)

    def enforce(self) -> None:
        for session in self.sessions:
            self._enforce(session)

    def _enforce(self, session: Session) -> None:
        job = session.job
        host = self._controls.host
        policy = self._controls.effective(job.policy)
        had = session.sandbox.spec
        limits = asdict(had.limits)
        allowed = asdict(placement.limits(policy, job.role))
        if self._controls.is_halted(job.principal):
            session.end("halted")
        elif (
            any(allowed[name] < value for name, value in limits.items())
            or (had.gpus and had.gpus.count > getattr(policy.envelope(job.role), "gpus", 0))
            or (had.runtime, policy.runtime) == ("runc", "runsc")
            or not all(host and host.may_mount(folder.source) for folder in job.host_folders)
        ):
            session.end("policy")
        elif not self.queue.amend(session.ticket, self._claim(job, had.limits.memory)):
            session.end("room")
        else:
            session.door.caller.narrow(ceiling.grant(policy, job.role, host))

    def may_wait(self, job: Job) -> bool:
        """Return whether the job may wait long for its sandbox, even when its memory is reserved."""
        return self._pod(job, job.role) is not None

    def keep(self, job: Job, kept: Rooms) -> AbstractContextManager[None]:
        """Keep rooms for the job's work during the block, also while it has no sandbox."""
        return self.queue.keep(job.work, self._claim(replace(job, keeps=kept)).keeps)

    def _claim(self, job: Job, own_memory: int | None = None) -> Claim:
        """Return the job's claim on memory. `own_memory` is its sandbox's limit, once that is fixed."""
        policy = self._controls.effective(job.policy)

        def memory(role: Role) -> int:
            return 0 if self._pod(job, role) else policy.envelope(role).limits.memory

        held = {role: memory(role) for role in ((job.role,) if job.reserve_for is None else job.reserve_for)}
        if own_memory and held.get(job.role):
            held[job.role] = own_memory
        keeps = {name: sum(map(memory, roles)) for name, roles in job.keeps.items()}
        return Claim(sum(held.values()), rooms.GRADING if job.role == "grader" else job.room, keeps, job.lasting)

    async def _until_admitted(self, job: Job, ticket: Ticket) -> None:
        """Wait in the queue, and report why whenever the place changes, at growing intervals."""
        said = None
        pause = 1
        while not ticket.admitted.done():
            waiting = self.queue.describe(ticket)
            if (waiting.place, waiting.stuck) != said:
                said = waiting.place, waiting.stuck
                self._queued(job, "memory", place=waiting.place, detail=waiting.reason)
                notices.send(f"waiting for memory, at place {waiting.place} in the queue: {waiting.reason}")
            await asyncio.wait([ticket.admitted], timeout=pause)
            pause = min(2 * pause, LONGEST_NOTICE_SECONDS)
        ticket.admitted.result()

    def _queued(self, job: Job, reason: str, place: int | None = None, detail: str | None = None) -> None:
        queued = events.SandboxQueued(role=job.role, reason=reason, place=place, detail=detail)
        self._ledger.append(Fact(queued, job.principal, job.run))

    def _pod(self, job: Job, role: Role) -> Placement | None:
        """Return where on the cluster a role runs, or None for this host. A job with host folders stays here."""
        return (
            None if job.host_folders else placement.pod(self._controls.effective(job.policy), role, self._controls.host)
        )

    async def _say_why_pending(self, job: Job, spec: Spec) -> None:
        said: set[str | None] = {None}
        while True:
            await asyncio.sleep(1)
            if (reason := self._engine_for(spec).why_pending(spec)) not in said:
                said.add(reason)
                self._queued(job, f"the cluster: {reason}")

    async def _prepare(self, job: Job) -> Sandbox:
        policy = self._controls.effective(job.policy)
        host = self._controls.host
        for folder in job.host_folders:
            if not host or not host.may_mount(folder.source):
                raise LaunchRefused(f"the host policy does not let tasks mount {folder.source}")
            if self._network.listeners.are_in(folder.source):
                raise LaunchRefused(f"{folder.source} holds the appliance's own socket, so no sandbox may mount it")
        spec = Spec(
            job.image,
            placement.limits(policy, job.role),
            policy.runtime,
            job.read_only + job.host_folders,
            job.volume,
            placement.gpus(policy, job.role, host),
            self._pod(job, job.role),
            GRADING_CPU_WEIGHT if job.role in ("grader", "candidate") else 1,
        )
        owner = job.spares_for or job.run
        reporter = asyncio.create_task(self._say_why_pending(job, spec))
        try:
            return await self.pool.take(spec, (owner, job.role) if owner else None)
        except AttestationFailed as failure:
            observed = asdict(failure.observation)
            refused = events.SandboxRefused(role=job.role, policy=policy.digest, reason=str(failure), observed=observed)
            await self._ledger.append(Fact(refused, job.principal, job.run))
            raise
        finally:
            reporter.cancel()

    def _stored_for(self, job: Job) -> int:
        """Return bytes that the host has kept for the owner of the job's volume, in earlier turns."""
        return int(self._ledger.setting(f"stored/volumes/{job.volume.path.name}") or 0) if job.volume else 0

    def _record_start(self, session: Session, policy: Policy) -> asyncio.Future[None]:
        job = session.job
        sandbox = session.sandbox
        started = events.SandboxStarted(
            id=sandbox.name,
            role=job.role,
            turn=job.turn,
            engine=self._engine_for(sandbox.spec).name,
            image=job.image,
            policy=policy.digest,
            argv=[word[:200] for word in job.command.argv[:32]],
            observed=sandbox.observation.summary(),
        )
        return self._ledger.append(*self._controls.recording(policy), Fact(started, job.principal, job.run))

    async def _connect(self, session: Session) -> Command:
        """Open the job's sockets, and return its command with what it needs to find them."""
        job = session.job
        envelope = session.door.caller.grant.envelope
        for name, accept in job.sockets.items():
            await session.sandbox.listen(name, accept)
        command = job.command
        if job.role in ("candidate", "grader") and (session.sandbox.spec.placement or not envelope.grants_anything):
            return command
        await session.sandbox.listen(environment.SOCKET, session.door.accept)
        env = environment.variables(envelope)
        inputs = dict(command.inputs)
        if self._network.ca:
            inputs["ca.pem"] = self._network.certificates
            env |= dict.fromkeys(environment.CERTIFICATE_VARIABLES, f"{INPUTS}/ca.pem")
        return replace(command, env={**env, **command.env}, inputs=inputs, relays=environment.relays(envelope))

    async def _record_end(self, session: Session) -> None:
        session.end("stopped")
        job = session.job
        name = session.sandbox.name
        try:
            outcome = await session.sandbox.wait()
            ended = events.SandboxEnded(id=name, cause=outcome.cause, exit_code=outcome.exit_code)
        except SandboxError as error:
            ended = events.SandboxEnded(id=name, cause="lost", problem=str(error))
        try:
            with suppress(LedgerError):
                await session.door.close()
        finally:  # even when cancelled again: the end of a sandbox is never left off the record
            self._ledger.append(*self._charges(session), Fact(ended, job.principal, job.run))

    def _charges(self, session: Session) -> list[Fact]:
        job = session.job
        space = session.sandbox.space
        if not job.volume or not space or space.stored == self._stored_for(job):
            return []
        return [Fact(events.DiskCharged(volume=job.volume.path.name, total=space.stored), job.principal, job.run)]
