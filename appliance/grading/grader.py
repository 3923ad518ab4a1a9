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
"""Added to `grader.timeout`, so that a grader which times its own child can still say so."""
MAX_LOG = 1 << 20
HOST_INTERNALS = ("/proc", "/sys", "/dev", "/run")


@dataclass
class LastGrading:
    called_candidate: bool = True
    """If the grader did not, the next candidate gets no sandbox unless it is called."""


@dataclass(frozen=True)
class _Request:
    checkout: Path
    principal: str
    run: str | None
    tune: bool
    carry_changes: bool = False
    """Let the candidate change every argument. Such a result is only ever compared, and never reported."""


@dataclass(frozen=True)
class PreparedTask:
    """A task with all that grading it needs built and ready."""

    task: Snapshot
    policy: Policy
    image: str
    workspace: Mount | None
    grader: Mount | None
    seed_modules: list[str]
    seed_files: list[str]
    last_grading: LastGrading = field(default_factory=LastGrading)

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

    async def prepare(self, task: Snapshot, policy: Policy, principal: str, say: Say) -> PreparedTask:
        self._check_allowed(task, policy)
        image = await self._images.resolve(task.config.task.image, say)
        workspace = await self._environments.ensure(task, "workspace", image, policy, principal, say)
        grader = await self._environments.ensure(task, "grader", image, policy, principal, say)
        paths = [entry.path for entry in archive.read(str(task.folder / SEED))]
        modules = sorted({part for path in paths if path.endswith(".py") for part in path[:-3].split("/")})
        return PreparedTask(task, policy, image, workspace, grader, modules, paths)

    async def workspace(
        self, prepared: PreparedTask, image: str, principal: str, say: Say
    ) -> tuple[tuple[Mount, ...], dict[str, str]]:
        """Return the task's dependencies for a harness, whose image may have another Python."""
        return environments.use(
            await self._environments.ensure(prepared.task, "workspace", image, prepared.policy, principal, say)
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
        self, prepared: PreparedTask, checkout: Path, principal: str, *, run: str | None = None, tune: bool = False
    ) -> Result:
        """Raises: Interrupted, SandboxError or Failure when the fault is ours. That is never a score."""
        self._check_allowed(prepared.task, prepared.policy)
        request = _Request(checkout, principal, run, tune)
        result = await self._grade(prepared, request)
        if result.altered:
            return results.reconcile(result, await self._grade(prepared, replace(request, carry_changes=True)))
        return result

    async def _grade(self, prepared: PreparedTask, request: _Request) -> Result:
        """Grade a checkout.

        If the grader calls a candidate that has no sandbox, start again, so that the wait is not timed.
        """
        result = await self._grade_once(prepared, request, expect_call=prepared.last_grading.called_candidate)
        result = result or await self._grade_once(prepared, request, expect_call=True)
        assert result
        return result

    async def _grade_once(self, prepared: PreparedTask, request: _Request, *, expect_call: bool) -> Result | None:
        link = Link()
        grader_output = Capture()
        candidate_output = Capture()
        async with AsyncExitStack() as stack:
            stack.callback(link.close)
            job = self._grader_job(prepared, request, link)
            grader = await stack.enter_async_context(self._launcher.launch(job, grader_output))
            sessions = [grader]
            for_candidate = self._candidate_job(prepared, request, link)
            if has_candidate := prepared.sealed and (expect_call or self._launcher.may_wait(for_candidate)):
                sessions.append(await stack.enter_async_context(self._launcher.launch(for_candidate, candidate_output)))
                await sessions[1].sandbox.close_stdin()
                await _wait_for_event(link.ready, sessions[1])
            await grader.sandbox.close_stdin()
            if seconds := prepared.task.config.grader.timeout:
                timer = asyncio.get_running_loop().call_later(seconds + GRACE_SECONDS, grader.end, "time")
                stack.callback(timer.cancel)
            if prepared.sealed and not has_candidate and await _wait_for_event(link.called, grader):
                grader.end("restarted with its candidate")
                await grader.wait()
                return None
            outcome, candidate = await _watch(*sessions, link=link)
            prepared.last_grading.called_candidate = link.called.is_set()

        report = bytes(grader_output.stdout)
        try:
            await jsontext.check(report)
        except BadInput as error:
            report = json.dumps({"error": f"ValueError: its report is too large: {error}", "withheld": True}).encode()
        may_hide = prepared.sealed and prepared.task.config.grader.show_candidate_output is None
        result = results.interpret(outcome, report, candidate, hidden=prepared.task.hidden, may_hide=may_hide)
        logs = {"grader": grader_output.stderr, "candidate": candidate_output.stdout + candidate_output.stderr}
        return replace(
            result,
            logs=result.logs | {name: bytes(log[-MAX_LOG:]) for name, log in logs.items() if log},
            private=result.private | {"sandboxes": [session.sandbox.name for session in sessions]},
        )

    def _job(self, prepared: PreparedTask, role: Role, command: Command, request: _Request) -> Job:
        mounts, variables = environments.use(prepared.grader if role == "grader" else prepared.workspace)
        command = replace(command, env={"PYTHONDONTWRITEBYTECODE": "1", **variables, **command.env})
        return Job(
            f"{request.principal}/{role}", role, prepared.policy, prepared.image, command, request.run,
            read_only=(self._code, *mounts), host_folders=prepared.host_folders(role),
        )  # fmt: skip

    def _candidate_job(self, prepared: PreparedTask, request: _Request, link: Link) -> Job:
        command = Command(runtime.python("graders.sealing.server"), inputs={"checkout": request.checkout})
        job = self._job(prepared, "candidate", command, request)
        return replace(job, sockets={"link": link.from_candidate}, reserve_for=())

    def _grader_job(self, prepared: PreparedTask, request: _Request, link: Link) -> Job:
        task = prepared.task
        config = prepared.task.config
        description = {
            **config.grader.model_dump(include={"entrypoint", "args", "direction", "programs", "outputs"}),
            **config.task.model_dump(include={"name", "description"}),
            "timeout": int(config.grader.timeout) if config.grader.timeout.is_integer() else config.grader.timeout,
            "budget_class": "tune" if request.tune else "real",
            "sealed": prepared.sealed,
            "hidden": task.hidden,
            "show": config.grader.show_candidate_output,
            "carry_changes": request.carry_changes,
            "seed_modules": prepared.seed_modules,
            "seed_files": prepared.seed_files,
        }
        inputs: dict[str, Path | bytes] = {"job.json": json.dumps(description).encode(), "checkout": request.checkout}
        inputs |= {name: task.folder / name for name in (GRADER, PRIVATE)}
        command = Command(runtime.python("graders.runner"), inputs=inputs)
        # The grader holds the candidate's memory too, or it could wait for a sandbox that can never start.
        return replace(
            self._job(prepared, "grader", command, request),
            sockets={"link": link.from_grader},
            reserve_for=prepared.roles,
        )


async def _wait_for_event(event: asyncio.Event, session: Session) -> bool:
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
