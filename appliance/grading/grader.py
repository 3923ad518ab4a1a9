"""Grades one checkout: the grader in one sandbox, the candidate in another, and a link between them."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from appliance.background import cancel_all
from appliance.errors import BadInput
from appliance.grading import environments, results
from appliance.grading.environments import Environments
from appliance.grading.link import Link
from appliance.grading.results import Result
from appliance.home import Home
from appliance.launch import runtime
from appliance.launch.controls import Controls
from appliance.launch.images import Images, Say
from appliance.launch.launcher import Job, Launcher, Session
from appliance.ledger.writer import Ledger
from appliance.policy.model import Policy, Role
from appliance.tasks.snapshot import GRADER, PRIVATE, SEED, Snapshot
from appliance.workers import jsontext
from graders import archive
from sandbox.live import Capture
from sandbox.spec import Command, Mount, Outcome
from sandbox.volumes import Volumes

GRACE_SECONDS = 2
"""Beyond `grader.timeout`, so that a grader which times its own child can still say so."""
MAX_LOG = 1 << 20
HOST_INTERNALS = ("/proc", "/sys", "/dev", "/run")


@dataclass
class Habit:
    calls_candidate: bool = True
    """Whether the grader did last time. If not, the candidate gets no sandbox unless it is called."""


@dataclass(frozen=True)
class _Request:
    checkout: Path
    principal: str
    run: str | None
    tune: bool
    carry_changes: bool = False
    """Let the candidate change every argument. Such a result is only ever compared, and never reported."""


@dataclass(frozen=True)
class Bench:
    """A task with all that grading it needs built and ready."""

    task: Snapshot
    policy: Policy
    image: str
    workspace: Mount | None
    grader: Mount | None
    seed_modules: list[str]
    seed_files: list[str]
    habit: Habit = field(default_factory=Habit)

    @property
    def sealed(self) -> bool:
        return self.task.config.grader.separation == "sealed"

    @property
    def roles(self) -> tuple[Role, ...]:
        return ("grader", "candidate") if self.sealed else ("grader",)

    def host_folders(self, role: Role) -> tuple[Mount, ...]:
        wanted = {role, "candidate"} if role == "grader" and not self.sealed else {role}
        return tuple(
            Mount(Path(each.source).resolve(), f"/mnt/{each.name}")
            for each in self.task.config.task.mounts
            if wanted & set(each.roles)
        )


class Grading:
    def __init__(
        self, home: Home, ledger: Ledger, controls: Controls, launcher: Launcher, volumes: Volumes, images: Images
    ) -> None:
        self._home = home
        self._controls = controls
        self._launcher = launcher
        self._images = images
        self._code = runtime.for_grading(home.cache / "code")
        self._environments = Environments(ledger, controls, launcher, volumes, self._code)

    async def prepare(self, task: Snapshot, policy: Policy, principal: str, say: Say) -> Bench:
        self._check_allowed(task, policy)
        image = await self._images.resolve(task.config.task.image, say)
        workspace = await self._environments.ensure(task, "workspace", image, policy, principal, say)
        grader = await self._environments.ensure(task, "grader", image, policy, principal, say)
        paths = [entry.path for entry in archive.read(str(task.folder / SEED))]
        modules = sorted({part for path in paths if path.endswith(".py") for part in path[:-3].split("/")})
        return Bench(task, policy, image, workspace, grader, modules, paths)

    async def workspace(
        self, bench: Bench, image: str, principal: str, say: Say
    ) -> tuple[tuple[Mount, ...], dict[str, str]]:
        """The task's dependencies for a harness, whose image may have another Python."""
        return environments.use(
            await self._environments.ensure(bench.task, "workspace", image, bench.policy, principal, say)
        )

    def _check_allowed(self, task: Snapshot, policy: Policy) -> None:
        rules = self._controls
        if task.config.grader.separation == "shared" and not rules.effective(policy).grader.allow_shared:
            raise BadInput(
                "the task asks for grader.separation: shared, where a candidate can forge its score. "
                "This policy line would allow it: grader: {allow_shared: true}"
            )
        for folder in task.config.task.mounts:
            path = Path(folder.source).resolve()
            if not rules.host or not rules.host.may_mount(path) or not Path(folder.source).is_absolute():
                raise BadInput(
                    f"the task asks to mount {folder.source}. "
                    f"This line in the host policy would allow it: mounts: [{json.dumps(str(path))}]"
                )
            if any(
                path.is_relative_to(own) or Path(own).is_relative_to(path) for own in (self._home.root, *HOST_INTERNALS)
            ):
                raise BadInput(
                    f"{path} cannot be mounted: it overlaps the appliance's state or the host's sockets and devices"
                )
            if not path.is_dir():
                raise BadInput(f"the task asks to mount {path}, which is not a folder")

    async def grade(
        self, bench: Bench, checkout: Path, principal: str, *, run: str | None = None, tune: bool = False
    ) -> Result:
        """Raises: Interrupted, SandboxError or Failure when the fault is ours. That is never a score."""
        self._check_allowed(bench.task, bench.policy)
        request = _Request(checkout, principal, run, tune)
        result = await self._grade(bench, request)
        if result.altered:
            return results.reconcile(result, await self._grade(bench, replace(request, carry_changes=True)))
        return result

    async def _grade(self, bench: Bench, request: _Request) -> Result:
        """A grader that calls a candidate which has no sandbox starts again, so that no clock counts that wait."""
        result = await self._grade_once(bench, request, expect_call=bench.habit.calls_candidate)
        result = result or await self._grade_once(bench, request, expect_call=True)
        assert result
        return result

    async def _grade_once(self, bench: Bench, request: _Request, *, expect_call: bool) -> Result | None:
        link, of_grader, of_candidate = Link(), Capture(), Capture()
        async with AsyncExitStack() as stack:
            stack.callback(link.close)
            job = self._grader_job(bench, request, link)
            grader = await stack.enter_async_context(self._launcher.launch(job, of_grader))
            sessions, for_candidate = [grader], self._candidate_job(bench, request, link)
            if has_candidate := bench.sealed and (expect_call or self._launcher.may_wait(for_candidate)):
                sessions.append(await stack.enter_async_context(self._launcher.launch(for_candidate, of_candidate)))
                await sessions[1].sandbox.close_stdin()
                await _happens(link.ready, sessions[1])
            await grader.sandbox.close_stdin()
            if seconds := bench.task.config.grader.timeout:
                timer = asyncio.get_running_loop().call_later(seconds + GRACE_SECONDS, grader.end, "time")
                stack.callback(timer.cancel)
            if bench.sealed and not has_candidate and await _happens(link.called, grader):
                grader.end("restarted with its candidate")
                await grader.wait()
                return None
            outcome, candidate = await _watch(*sessions, link=link)
            bench.habit.calls_candidate = link.called.is_set()

        report = bytes(of_grader.stdout)
        try:
            await jsontext.check(report)
        except BadInput as error:
            report = json.dumps({"error": f"ValueError: its report is too large: {error}", "withheld": True}).encode()
        may_hide = bench.sealed and bench.task.config.grader.show_candidate_output is None
        result = results.interpret(outcome, report, candidate, hidden=bench.task.hidden, may_hide=may_hide)
        logs = {"grader": of_grader.stderr, "candidate": of_candidate.stdout + of_candidate.stderr}
        return replace(
            result,
            logs=result.logs | {name: bytes(log[-MAX_LOG:]) for name, log in logs.items() if log},
            private=result.private | {"sandboxes": [session.sandbox.name for session in sessions]},
        )

    def _job(self, bench: Bench, role: Role, command: Command, request: _Request) -> Job:
        mounts, variables = environments.use(bench.grader if role == "grader" else bench.workspace)
        command = replace(command, env={"PYTHONDONTWRITEBYTECODE": "1", **variables, **command.env})
        return Job(
            f"{request.principal}/{role}", role, bench.policy, bench.image, command, request.run,
            read_only=(self._code, *mounts), host_folders=bench.host_folders(role),
        )  # fmt: skip

    def _candidate_job(self, bench: Bench, request: _Request, link: Link) -> Job:
        command = Command(runtime.python("graders.sealing.server"), inputs={"checkout": request.checkout})
        job = self._job(bench, "candidate", command, request)
        return replace(job, sockets={"link": link.from_candidate}, reserve_for=())

    def _grader_job(self, bench: Bench, request: _Request, link: Link) -> Job:
        task, config = bench.task, bench.task.config
        description = {
            **config.grader.model_dump(include={"entrypoint", "args", "direction", "programs", "outputs"}),
            **config.task.model_dump(include={"name", "description"}),
            "timeout": int(config.grader.timeout) if config.grader.timeout.is_integer() else config.grader.timeout,
            "budget_class": "tune" if request.tune else "real",
            "sealed": bench.sealed,
            "hidden": task.hidden,
            "show": config.grader.show_candidate_output,
            "carry_changes": request.carry_changes,
            "seed_modules": bench.seed_modules,
            "seed_files": bench.seed_files,
        }
        inputs: dict[str, Path | bytes] = {"job.json": json.dumps(description).encode(), "checkout": request.checkout}
        inputs |= {name: task.folder / name for name in (GRADER, PRIVATE)}
        command = Command(runtime.python("graders.runner"), inputs=inputs)
        # The grader holds the candidate's memory too, or it could wait for a sandbox that can never start.
        return replace(
            self._job(bench, "grader", command, request),
            sockets={"link": link.from_grader},
            reserve_for=bench.roles,
        )


async def _happens(event: asyncio.Event, session: Session) -> bool:
    """Wait for the event, unless the sandbox ends first."""
    waits = asyncio.create_task(event.wait()), asyncio.create_task(session.sandbox.wait())
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(waits)
    return not session.sandbox.ended


async def _watch(grader: Session, candidate: Session | None = None, *, link: Link) -> tuple[Outcome, Outcome | None]:
    async def follow(candidate: Session) -> None:
        outcome = None
        with suppress(Exception):  # `wait` raises it again below
            outcome = await candidate.wait()
        link.close()
        if not outcome or outcome.cause != "exit":
            grader.end("candidate ended")

    follower = asyncio.create_task(follow(candidate)) if candidate else None
    try:
        outcome = await grader.wait()
        if candidate:
            await candidate.sandbox.check()
        # A grader may give a low score to a candidate that vanished. If we lost it, that is no score at all.
        return outcome, await candidate.wait() if candidate and not candidate.sandbox.alive else None
    finally:
        if follower:
            follower.cancel()
