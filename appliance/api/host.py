"""The supervisor itself, and what applies to all its work: the host policy, halts and images."""

import os
from typing import Any, Literal

from fastapi import APIRouter

from appliance import workers
from appliance.api.common import Actor, Live, Progress, as_job
from appliance.api.responses import Lines, Nothing, job_line
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.ids import new_id, within
from appliance.launch import conformance
from appliance.launch.controls import EVERYTHING, PolicyChoice
from appliance.launch.images import BASE
from appliance.launch.queue import Waiting
from appliance.ledger import queries
from appliance.policy import files
from appliance.policy.host import HostPolicy
from appliance.supervisor import Supervisor
from appliance.work.driver import Work
from appliance.workers import scratch

router = APIRouter(tags=["host"])


class Status(Model):
    running: bool = True
    pid: int
    home: str
    engine: str
    rootful: bool
    work: list[Work]
    """All that is running."""
    runs: list[str]
    """The ids of the runs among that."""
    sandboxes: int
    queued: int
    """Launches that are waiting for memory."""
    queue: list[Waiting]
    """Those launches, in the order that they will be served."""
    halted: list[str]
    host_policy: str | None
    events: int


class Scope(Model):
    id: str | None = None
    """Work of any kind, an agent or a sandbox. None means everything."""


class ImageBuild(Model):
    base: str | None = None
    """An image that the engine has, to use instead of building one."""
    rebuild: bool = False


class PolicyChange(Model):
    key: str
    direction: Literal["wider", "narrower"]
    before: Any
    """The key's value, in the form that a policy gives it."""
    after: Any
    text: str


class AppliedPolicy(Model):
    digest: str
    changes: list[PolicyChange]


class Halted(Model):
    halted: str
    killed: int
    """How many sandboxes were ended."""


class Released(Model):
    released: str
    halted: list[str]
    """The halts that remain."""


class ImageStatus(Model):
    name: str
    id: str | None
    """None until it has been built."""
    about: str


class BuiltImage(Model):
    name: str
    id: str


@router.get("/status")
async def status(live: Live) -> Status:
    launcher = live.launcher
    host = live.controls.host
    running = live.work.listing(state="running")
    return Status(
        pid=os.getpid(),
        home=str(live.home.root),
        engine=live.engine.name,
        rootful=live.engine.rootful,
        work=running,
        runs=[work.id for work in running if work.kind == "run"],
        sandboxes=len(launcher.sessions),
        queued=len(launcher.queue),
        queue=launcher.queue.waiting(),
        halted=sorted(live.controls.halts),
        host_policy=host.digest if host else None,
        events=queries.last_event(live.ledger),
    )


@router.post("/stop", response_model=Nothing)
async def stop(live: Live) -> None:
    """Stop the supervisor. Work that has not ended resumes at the next start."""
    live.stopping.set()


@router.get("/policy")
async def host_policy(live: Live) -> HostPolicy | None:
    return live.controls.host


@router.put("/policy")
async def apply_policy(choice: PolicyChoice, live: Live, actor: Actor) -> AppliedPolicy:
    policy = await workers.run(files.load_host, choice.policy or "default")
    changes = await live.controls.apply(policy, actor)
    live.launcher.enforce()
    live.launcher.pool.drain(lambda _: True)
    return AppliedPolicy(digest=policy.digest, changes=[PolicyChange(**vars(each), text=str(each)) for each in changes])


def _scope(live: Supervisor, name: str | None) -> str:
    if name is None:
        return EVERYTHING
    principals = {session.sandbox.name: session.job.principal for session in live.launcher.sessions}
    queued = (each.principal for each in live.launcher.queue.waiting())
    known = {*live.work.principals(), *principals.values(), *queued, *live.controls.halts}
    if name in principals or any(within(principal, name) for principal in known):
        return principals.get(name, name)
    if len(named := sorted(each for each in known if each.endswith(f"/{name}"))) == 1:
        return named[0]
    raise NotFound(f"{name} could be {' or '.join(named)}" if named else f"nothing called {name} is running or halted")


@router.post("/halt")
async def halt(scope: Scope, live: Live, actor: Actor) -> Halted:
    found = _scope(live, scope.id)
    killed = await live.launcher.halt(found, actor)
    return Halted(halted=found, killed=killed)


@router.post("/release")
async def release(scope: Scope, live: Live, actor: Actor) -> Released:
    found = _scope(live, scope.id)
    await live.controls.release(found, actor)
    return Released(released=found, halted=sorted(live.controls.halts))


@router.get("/images")
async def list_images(live: Live) -> list[ImageStatus]:
    return [ImageStatus.model_validate(await live.images.describe(name)) for name in live.images.names()]


@router.put("/images/{name}", response_class=Lines, response_model=job_line(BuiltImage))
async def build_image(name: str, build: ImageBuild, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> BuiltImage:
        if build.base:
            await live.images.add(name, build.base, actor)
        return BuiltImage(name=name, id=await live.images.resolve(name, say, rebuild=build.rebuild))

    return as_job(live, work)


@router.post("/doctor", response_class=Lines, response_model=job_line(conformance.DoctorReport))
async def doctor(choice: PolicyChoice, live: Live) -> Lines:
    async def work(say: Progress) -> conformance.DoctorReport:
        controls = live.controls
        policy = controls.effective(await live.controls.requested(choice.policy))
        image = await live.images.resolve(BASE, say)
        async with scratch.folder(live.home) as folder:
            checks = await conformance.examine(
                live.launcher, controls.host, policy, image, folder, new_id("doctor", 4), say
            )
        await live.launcher.pool.settle()
        return conformance.DoctorReport(
            kernel=os.uname().release,
            engine=live.engine.name,
            rootful=live.engine.rootful,
            runtime=policy.runtime,
            policy=policy.digest,
            image=image,
            checks=checks,
            notes=conformance.notes(
                live.volumes, live.launcher.queue.capacity, await live.engine.storage_driver(), policy
            ),
        )

    return as_job(live, work)
