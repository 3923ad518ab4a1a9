"""One commit of a library. Git talks to a remote only from inside a sandbox, which hands us plain files."""

import asyncio
import re
from pathlib import Path

from aiohttp import web
from pydantic import ValidationError
from yarl import URL

from appliance.caller import Caller
from appliance.door.serving import save_body
from appliance.errors import BadInput, Failure
from appliance.ids import new_id
from appliance.launch import runtime
from appliance.launch.images import BASE, Say
from appliance.launch.launcher import Job
from appliance.policy.model import Destination, Policy
from appliance.skills import sources
from appliance.skills.store import Skills
from sandbox.live import Capture
from sandbox.spec import Command


async def from_address(store: Skills, source: str, ref: str, policy: Policy, target: Path, say: Say) -> str:
    """Return the commit that `ref` names, and writes its files to `target` as the sandbox packed them."""
    received: list[str] = []
    lock = asyncio.Lock()

    async def take(_caller: Caller, request: web.BaseRequest) -> web.Response:
        async with lock:
            commit = request.query.get("commit", "")
            if not re.fullmatch("[0-9a-f]{40,64}", commit) or received:
                raise BadInput("this takes one commit, once")
            await save_body(request, target, sources.MAX_BYTES)
            received.append(commit)
        return web.json_response(None)

    # Naming the address is the operator's leave to reach it. The host's ceiling still applies.
    envelope = policy.setup.model_copy(update={"egress": (*policy.setup.egress, _destination(source)), "packages": ()})
    job = Job(
        f"{new_id('library', 4)}/fetch",
        "setup",
        policy.having(setup=envelope),
        await store.images.resolve(BASE, say),
        Command([*runtime.python("appliance.skills.guest.fetch"), source, ref]),
        read_only=(runtime.for_agents(store.home.cache / "code"),),
        routes={"POST /coral/files": take},
    )
    say(f"fetching {source}")
    output = Capture()
    async with store.launcher.launch(job, output) as session:
        outcome = await session.wait()
    if not outcome.succeeded or not received:
        reasons = [output.stderr[-1000:].decode(errors="replace").strip(), *session.door.caller.refusals]
        raise Failure(f"fetching {source} failed: {'; '.join(filter(None, reasons)) or f'it {outcome}'}")
    return received[0]


def _destination(source: str) -> Destination:
    advice = "for any other source, clone it yourself and give the folder"
    try:
        url = URL(source)
        if url.user or url.password or url.query_string:  # it would go into the ledger and the sandbox
            raise BadInput(f"a library's address cannot hold credentials or a query; {advice}")
        if url.scheme in ("http", "https"):
            return Destination(host=(url.raw_host or "").replace("*", " "), port=url.port or 0, private=True)
    except (ValueError, ValidationError):
        pass
    raise BadInput(f"a library comes from a Git repository on this host, or an http(s) address; {advice}")
