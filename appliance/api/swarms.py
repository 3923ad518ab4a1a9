"""Swarms, their Forks and their plugins."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import Field

from appliance import workers
from appliance.api.common import Actor, Asker, Lines, Live, Progress, Seq, as_job, explain, note_read
from appliance.documents import Model
from appliance.errors import Failure
from appliance.launch.controls import PolicyChoice
from appliance.ledger.reader import Row
from appliance.ledger.writer import Fact
from appliance.policy.host import Approver
from appliance.swarms import chat, report, snapshots, written
from appliance.swarms.definition import Name
from appliance.swarms.drivers import Swarms
from appliance.swarms.events import ApprovalRefused
from appliance.swarms.swarm import Swarm

router = APIRouter(prefix="/swarms", tags=["swarms"])
Text = Annotated[str, Field(min_length=1, max_length=100_000)]


async def _named(name: str, live: Live) -> Swarm:
    return live.driver(Swarms).named(name)


Named = Annotated[Swarm, Depends(_named)]


class Creation(PolicyChoice):
    snapshot: Text
    """A path on the host, or the name of one of ours."""
    name: str | None = None
    owner: Approver
    """Who approves its Revisions for as long as the host policy lists no approvers."""


class Sending(Model):
    text: Text
    to: list[Name] = []
    fork: Text | None = None


class Proposing(Model):
    proposal: dict[str, Any]
    workspaces: dict[Name, Path] = {}
    plugins: dict[Name, Path] = {}


class Forking(PolicyChoice):
    source: Text | None = None
    keep_edits: bool | None = None


class Approval(Model):
    statement: dict[str, Any]
    signature: str = Field(max_length=1000)


class Denial(Model):
    frontier: int | None = None
    reason: Text | None = None


class Secret(Model):
    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")
    value: Annotated[Text, Field(pattern=r"^[^\x00]*$")] | None
    """None removes it."""


class Listening(Model):
    port: int | None = Field(ge=0, le=65535)
    """0 is any that is free, and None closes it."""


@router.post("", response_class=Lines)
async def create(asked: Creation, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> Row:
        given = await snapshots.Snapshot.open(asked.snapshot)
        policy = await live.controls.requested(asked.policy)
        name = asked.name or given.manifest.name
        fork = await live.driver(Swarms).create(given, name, policy, asked.owner, actor, say)
        return {"name": name, "fork": fork}

    return as_job(live, work)


@router.get("/{name}/revisions")
async def revisions(swarm: Named) -> list[Row]:
    return report.revisions(swarm)


@router.get("/{name}/events")
async def swarm_events(
    swarm: Named, scope: str | None = None, after: Seq | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> list[Row]:
    """The newest, unless `after` is given. `scope` is `main` or a Fork."""
    return swarm.journal.find(scope=scope, after=after, limit=limit)


@router.post("/{name}/messages")
async def send_message(swarm: Named, asked: Sending, live: Live, actor: Actor) -> Row:
    """With no `to`, it goes through the chat plugin, or else to the first agent. Events follow from `after`."""
    after = live.ledger.committed
    await chat.send(swarm.scope(asked.fork), asked.text, asked.to, actor)
    return {"after": after}


@router.get("/{name}/idle", response_class=Lines)
async def until_idle(swarm: Named, live: Live, fork: str | None = None) -> Lines:
    """Ends when no agent is working or has mail."""
    return as_job(live, lambda _: swarm.scope(fork).until_idle())


@router.get("/{name}/export", response_class=Lines)
async def export_swarm(swarm: Named, live: Live, actor: Actor, called: str, source: str | None = None) -> Lines:
    """Each file of a Snapshot: of Main as it is now, or of a Revision, proposal or Fork."""

    async def lines() -> AsyncIterator[bytes]:
        ending: Row = {"result": None}
        try:
            made, heads = swarm.contents(source)
            origin = {"revisionId": swarm.journal.row["revision"], "agentHeads": heads}
            about = {
                "name": called,
                "description": report.summary(swarm, live.work.get(swarm.journal.swarm))["description"],
                "source": origin,
            }
            await note_read(live, actor, source or swarm.journal.swarm, swarm.journal.swarm)
            export = snapshots.export(swarm.resources, made, heads, about)
            async with workers.stream(export.lines, limits=workers.BULK) as stream:
                async for piece in stream:
                    yield piece
        except Exception as error:
            ending = explain(error, live.home)
        yield json.dumps(ending).encode() + b"\n"

    return Lines(lines())


@router.post("/{name}/proposals", response_class=Lines)
async def propose(swarm: Named, asked: Proposing, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> Row:
        folders = {f"agent/{name}": path for name, path in asked.workspaces.items()}
        folders |= {f"plugin/{name}": path for name, path in asked.plugins.items()}
        return {
            "proposal": await swarm.propose(
                written.parse(json.dumps(asked.proposal).encode(), "the proposal"), folders, actor, say
            )
        }

    return as_job(live, work)


@router.post("/{name}/forks", response_class=Lines)
async def make_fork(swarm: Named, asked: Forking, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> Row:
        policy = await live.controls.requested(asked.policy) if asked.policy else None
        fork = await swarm.fork(asked.source, policy, asked.keep_edits, actor, say)
        return {"fork": fork, "source": swarm.journal.fork(fork)["sourceId"]}

    return as_job(live, work)


@router.get("/{name}/forks/{fork}")
async def review(swarm: Named, fork: str, live: Live, actor: Actor) -> Row:
    """With the statement to sign."""
    await note_read(live, actor, swarm.of_fork(fork).scope, swarm.journal.swarm)
    return await report.review(swarm, fork)


@router.post("/{name}/forks/{fork}/tests", response_class=Lines)
async def run_tests(swarm: Named, fork: str, live: Live, only: str | None = None) -> Lines:
    return as_job(live, lambda say: swarm.test(fork, only, say))


@router.post("/{name}/forks/{fork}/approvals", response_class=Lines)
async def approve(swarm: Named, fork: str, asked: Approval, live: Live, actor: Actor, asker: Asker) -> Lines:
    async def work(say: Progress) -> Row:
        signer = {"actor": actor, "sharesAccount": asker.uid == os.geteuid()}
        try:
            ballot = await swarm.approve(fork, asked.statement, asked.signature, signer, say)
        except Failure as refusal:
            refused = ApprovalRefused(fork=fork[:100], reason=str(refusal))
            await live.ledger.append(Fact(refused, actor, swarm.journal.swarm))
            raise
        revision = swarm.journal.row["revision"] if ballot.has_quorum else None
        return {"fork": fork, "revision": revision, "signed": ballot.signed, "needed": ballot.quorum.needed}

    return as_job(live, work)


@router.post("/{name}/forks/{fork}/denial")
async def deny(swarm: Named, fork: str, asked: Denial, actor: Actor) -> Row:
    await swarm.deny(fork, asked.frontier, asked.reason, actor)
    return {"fork": fork, "status": "denied"}


@router.put("/{name}/port")
async def listen(swarm: Named, asked: Listening, actor: Actor) -> Row:
    await swarm.listen(asked.port, actor)
    return {"port": swarm.hooks.port}


@router.put("/{name}/plugins/{plugin}/secrets")
async def set_secret(swarm: Named, plugin: Name, secret: Secret, actor: Actor) -> Row:
    await asyncio.shield(swarm.change_secret(plugin, secret.name, secret.value, actor))
    return {"secrets": sorted(swarm.resources.secrets.of(plugin))}


@router.get("/{name}/chat")
async def conversation(swarm: Named) -> list[chat.Line]:
    return await chat.read(swarm.plugin(chat.PLUGIN))


@router.get("/{name}/plugins/{plugin}/view")
async def view(swarm: Named, plugin: str) -> Row:
    """The HTML is untrusted."""
    html = await swarm.plugin(plugin).ask(op="render", given=[])
    return {"title": swarm.plugin(plugin).view, "html": str(html)}


@router.get("/{name}/plugins/{plugin}/view/{resource}")
async def view_resource(swarm: Named, plugin: str, resource: str, request: Request) -> Any:
    """`contentType` and `body`, both untrusted."""
    return await swarm.plugin(plugin).ask(op="read", given=[resource, dict(request.query_params)])


@router.post("/{name}/plugins/{plugin}/view/{action}")
async def view_action(swarm: Named, plugin: str, action: str, form: dict[str, str]) -> Row:
    await swarm.plugin(plugin).ask(op="handle", given=[action, form])
    return {}
