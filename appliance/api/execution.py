"""One command in the harness envelope."""

from base64 import b64encode

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.requests import ClientDisconnect

from appliance.api.common import Actor, Live, Progress, as_job
from appliance.api.events import ExecRequested
from appliance.api.responses import Lines, Nothing, job_line
from appliance.api.unknown import raw_body
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.ids import new_id
from appliance.launch.controls import PolicyChoice
from appliance.launch.images import BASE
from appliance.launch.launcher import Job
from appliance.ledger.writer import Fact
from appliance.turns.preflight import show_budget
from sandbox.live import Stream
from sandbox.spec import Command

router = APIRouter(prefix="/exec", tags=["exec"])
SPARES = "exec"


class Execution(PolicyChoice):
    argv: list[str] = Field(min_length=1)
    image: str = BASE
    """One of the appliance's images, or any that the engine has."""
    show_budget: bool = False
    """Send the budget as `progress` first, if there is a provider to spend it with."""


class SandboxLine(Model):
    sandbox: str


class StdoutLine(Model):
    stdout: str
    """In base64."""


class StderrLine(Model):
    stderr: str
    """In base64."""


class CommandOutcome(Model):
    cause: str
    """`exit`, the limit that ended the command, or why it was killed."""
    exit_code: int | None
    sandbox: str
    refusals: list[str]
    """What its door refused."""


@router.post("", response_class=Lines, response_model=SandboxLine | StdoutLine | StderrLine | job_line(CommandOutcome))
async def execute(asked: Execution, live: Live, actor: Actor) -> Lines:
    """Run a command. This sends `sandbox` once it has started, then `stdout` and `stderr`, then the result."""

    async def work(progress: Progress) -> CommandOutcome:
        async def forward(stream: Stream, data: bytes) -> None:
            encoded = b64encode(data).decode()
            await progress.send(StdoutLine(stdout=encoded) if stream == "stdout" else StderrLine(stderr=encoded))

        policy = await live.controls.requested(asked.policy)
        is_ours = asked.image in live.images.names()
        image = await (live.images.resolve(asked.image, progress) if is_ours else live.images.find(asked.image))
        job = Job(new_id("exec", 4), "harness", policy, image, Command(asked.argv), spares_for=SPARES)
        if asked.show_budget and live.gateway.providers.all and policy.harness.models.allow:
            show_budget(live.controls, policy, "Give that file with --policy.", progress)
        live.ledger.append(Fact(ExecRequested(id=job.principal), actor))  # durable once the launch is
        async with live.launcher.launch(job, forward) as session:
            await progress.send(SandboxLine(sandbox=session.sandbox.name))
            outcome = await session.wait()
        return CommandOutcome(**vars(outcome), sandbox=session.sandbox.name, refusals=session.door.caller.refusals)

    return as_job(live, work)


@router.delete("/spares", response_model=Nothing)
async def remove_spares(live: Live) -> None:
    """Remove the sandbox that is kept ready for the next command, so that the engine can remove its image."""
    live.launcher.pool.drain(lambda owner: owner == SPARES)
    await live.launcher.pool.settle()


@router.put("/{sandbox}/stdin", response_model=Nothing, openapi_extra=raw_body("application/octet-stream"))
async def stdin(sandbox: str, request: Request, live: Live) -> None:
    """The body is the command's whole stdin, and may be streamed."""
    sessions = (each for each in live.launcher.sessions if each.job.principal.startswith("exec-"))
    if not (target := next((each.sandbox for each in sessions if each.sandbox.name == sandbox), None)):
        raise NotFound(f"{sandbox} is not running a command")
    try:
        async for chunk in request.stream():
            await target.write(chunk)
            if target.ended:
                return None
    except ClientDisconnect:
        return target.kill("stopped")  # half an input must not pass for a whole one
    await target.close_stdin()
