"""Serves the API for as long as the supervisor runs."""

import asyncio
import gc
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib.metadata import version
from pathlib import Path

import uvloop
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from appliance import lock, logs
from appliance.api import audit, execution, host, providers, runs, skills, swarms, ui, unknown, upkeep, work, workflows
from appliance.api.accounts import Gate, PeerProtocol
from appliance.api.bounds import Bounds
from appliance.api.common import explain
from appliance.api.listening import listening
from appliance.api.responses import REFUSALS
from appliance.api.site import Site
from appliance.errors import Failure
from appliance.home import Home
from appliance.supervisor import Settings, Supervisor, supervise
from sandbox import sockets
from sandbox.errors import SandboxError
from sandbox.guest.scheduling import prefer_short_waits


async def _failure(request: Request, error: Exception) -> JSONResponse:
    found = explain(error, request.app.state.supervisor.home)
    return JSONResponse({"error": found.error.encode(errors="backslashreplace").decode()}, found.status)


async def _invalid(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    return await _failure(request, unknown.refusal(request, error))


def application(supervisor: Supervisor) -> FastAPI:
    app = FastAPI(
        title="Sandbox appliance",
        version=version("sandbox-appliance"),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(unknown.check)],
        responses=REFUSALS,
    )
    app.state.supervisor = supervisor
    for module in (host, providers, execution, work, runs, swarms, skills, workflows, audit, upkeep, ui):
        app.include_router(module.router, prefix="/v1")
    for driver in supervisor.work.drivers.values():
        app.include_router(work.verbs(driver), prefix="/v1")
    for kind in (Failure, SandboxError, OSError, ValueError):
        app.add_exception_handler(kind, _failure)
    app.add_exception_handler(RequestValidationError, _invalid)
    return app


def serve(home: Home, settings: Settings, on_ready: Callable[[], None], shared: Path | None = None) -> None:
    logs.configure()
    os.umask(0o022)  # the home is closed to others; what is mounted from it must be open to a sandbox's uid
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the keys
    prefer_short_waits()
    home.create()
    with lock.hold(home):
        uvloop.run(_serve(home, settings, on_ready, shared))


async def _serve(home: Home, settings: Settings, on_ready: Callable[[], None], shared: Path | None) -> None:
    modes = {home.own_socket: 0o600}
    if shared:
        modes[shared] = 0o666  # there, the gate decides who may ask
    settings.network.listeners.sockets.update(modes)
    async with supervise(home, settings) as supervisor, AsyncExitStack() as stack:
        await audit.record_earlier_reads(supervisor)
        app = application(supervisor)
        gate = Gate(Bounds(app), supervisor)
        app.state.site = Site(gate, supervisor.ledger, settings.network.listeners)
        stack.push_async_callback(app.state.site.close)
        await stack.enter_async_context(listening(gate, [_bind(*each) for each in modes.items()], http=PeerProtocol))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, supervisor.stopping.set)
        gc.freeze()  # what is here now stays, and looking at it again would hold up model calls
        gc.set_threshold(10_000)
        on_ready()
        await supervisor.until_drained()
        for path in modes:
            path.unlink(missing_ok=True)
        for job in supervisor.jobs:
            job.cancel()


def _bind(path: Path, mode: int) -> socket.socket:
    try:
        if path.is_socket() and not sockets.answers(path):
            path.unlink()
        path.parent.mkdir(0o755, exist_ok=True)
        return sockets.listen(path, mode)
    except OSError as error:
        raise Failure(f"cannot listen on {path}: {error.strerror}") from None
