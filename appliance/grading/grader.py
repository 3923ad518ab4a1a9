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
from appliance.launch.images import Images, Say
from appliance.launch.launcher import Job, Launcher, Session
from appliance.policy.model import Policy, Role
from appliance.tasks import editable
from appliance.tasks.snapshot import GRADER, PRIVATE, SEED, Snapshot
from graders import archive
from sandbox.live import Capture
from sandbox.spec import Command, Mount, Outcome

GRACE_SECONDS = 2
"""Beyond `grader.timeout`, so that a grader which times its own child can still say so."""
MAX_LOG = 1 << 20
HOST_INTERNALS = ("/proc", "/sys", "/dev", "/run")


@dataclass
class Habit:
    calls_candidate: bool = True
    """Whether the grader did last time. If not, the candidate gets no sandbox until it is called."""


@dataclass(frozen=True)
class Bench:
    """A task with all that grading it needs built and ready."""

    task: Snapshot
    policy: Policy
    image: str
    workspace: Mount | None
    grader: Mount | None
    seed_modules: list[str]
    frozen: list[str]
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
    def __init__(self, home: Home, launcher: Launcher, images: Images) -> None:
        self._home, self._launcher, self._images = home, launcher, images
        self._code = runtime.for_grading(home.cache / "code")
        self._environments = Environments(launcher, self._code)

    async def prepare(self, task: Snapshot, policy: Policy, principal: str, say: Say) -> Bench:
        self._check_allowed(task, policy)
        image = await self._images.resolve(task.config.task.image, say)
        workspace = await self._environments.ensure(task, "workspace", image, policy, principal, say)
        grader = await self._environments.ensure(task, "grader", image, policy, principal, say)
        paths = [entry.path for entry in archive.read(str(task.folder / SEED))]
        modules = sorted({part for path in paths if path.endswith(".py") for part in path[:-3].split("/")})
        return Bench(task, policy, image, workspace, grader, modules, editable.frozen(paths, task.config.task.editable))

    async def workspace(
        self, bench: Bench, image: str, principal: str, say: Say
    ) -> tuple[tuple[Mount, ...], dict[str, str]]:
        """The task's dependencies for a harness, whose image may have another Python."""
        return environments.use(
            await self._environments.ensure(bench.task, "workspace", image, bench.policy, principal, say)
        )

    def _check_allowed(self, task: Snapshot, policy: Policy) -> None:
        rules = self._launcher.controls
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
        link, of_grader, of_candidate = Link(), Capture(), Capture()
        async with AsyncExitStack() as stack:
            stack.callback(link.close)
            job = self._grader_job(bench, checkout, principal, run, tune, link)
            grader = await stack.enter_async_context(self._launcher.launch(job, of_grader))
            sessions, for_candidate = [grader], self._candidate_job(bench, checkout, principal, run, link)

            async def start_candidate() -> None:
                sessions.append(await stack.enter_async_context(self._launcher.launch(for_candidate, of_candidate)))
                await sessions[1].sandbox.close_stdin()

            if is_expected := bench.sealed and (bench.habit.calls_candidate or self._launcher.may_wait(for_candidate)):
                await start_candidate()
            await grader.sandbox.close_stdin()
            if seconds := bench.task.config.grader.timeout:
                timer = asyncio.get_running_loop().call_later(seconds + GRACE_SECONDS, grader.end, "time")
                stack.callback(timer.cancel)
            if bench.sealed and not is_expected and await _calls_candidate(grader, link):
                await start_candidate()
            outcome, candidate = await _watch(*sessions, link=link)
            bench.habit.calls_candidate = link.called.is_set()

        result = results.interpret(outcome, bytes(of_grader.stdout), candidate, hidden=bench.task.hidden)
        logs = {"grader": of_grader.stderr, "candidate": of_candidate.stdout + of_candidate.stderr}
        return replace(
            result,
            logs=result.logs | {name: bytes(log[-MAX_LOG:]) for name, log in logs.items() if log},
            private=result.private | {"sandboxes": [session.sandbox.name for session in sessions]},
        )

    def _job(self, bench: Bench, role: Role, command: Command, principal: str, run: str | None) -> Job:
        mounts, variables = environments.use(bench.grader if role == "grader" else bench.workspace)
        command = replace(command, env={"PYTHONDONTWRITEBYTECODE": "1", **variables, **command.env})
        return Job(
            f"{principal}/{role}", role, bench.policy, bench.image, command, run,
            read_only=(self._code, *mounts), host_folders=bench.host_folders(role),
        )  # fmt: skip

    def _candidate_job(self, bench: Bench, checkout: Path, principal: str, run: str | None, link: Link) -> Job:
        command = Command(runtime.python("graders.sealing.server"), inputs={"checkout": checkout})
        job = self._job(bench, "candidate", command, principal, run)
        return replace(job, sockets={"link": link.from_candidate}, reserve_for=())

    def _grader_job(self, bench: Bench, checkout: Path, principal: str, run: str | None, tune: bool, link: Link) -> Job:
        task, config = bench.task, bench.task.config
        description = {
            **config.grader.model_dump(include={"entrypoint", "args", "direction", "programs"}),
            **config.task.model_dump(include={"name", "description"}),
            "timeout": int(config.grader.timeout) if config.grader.timeout.is_integer() else config.grader.timeout,
            "budget_class": "tune" if tune else "real",
            "sealed": bench.sealed,
            "hidden": task.hidden,
            "seed_modules": bench.seed_modules,
            "frozen": bench.frozen,
        }
        inputs: dict[str, Path | bytes] = {"job.json": json.dumps(description).encode(), "checkout": checkout}
        inputs |= {name: task.folder / name for name in (GRADER, PRIVATE)}
        command = Command(runtime.python("graders.runner"), inputs=inputs)
        # The grader holds the candidate's memory too, or it could wait for a sandbox that can never start.
        return replace(
            self._job(bench, "grader", command, principal, run),
            sockets={"link": link.from_grader},
            reserve_for=bench.roles,
        )


async def _calls_candidate(grader: Session, link: Link) -> bool:
    """Wait until the grader asks for its candidate, or ends without having done so."""
    waits = asyncio.create_task(link.called.wait()), asyncio.create_task(grader.sandbox.wait())
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(waits)
    return not grader.sandbox.ended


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
