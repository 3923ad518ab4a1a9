"""Swarms, their Forks and their plugins."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel, Field, RootModel

from appliance import workers
from appliance.api.common import Actor, Asker, Live, Progress, Seq, as_job, encode_line, explain, note_read
from appliance.api.responses import ErrorLine, Lines, Nothing, ResultLine, job_line
from appliance.api.unknown import ANY_QUERY
from appliance.documents import Model
from appliance.errors import Failure
from appliance.launch.controls import PolicyChoice
from appliance.ledger.writer import Fact
from appliance.policy.host import Approver
from appliance.swarms import chat, report, review, snapshots, written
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


class PluginSecret(Model):
    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")
    value: Annotated[Text, Field(pattern=r"^[^\x00]*$")] | None
    """None removes it."""


class Listening(Model):
    port: int | None = Field(ge=0, le=65535)
    """0 is any that is free, and None closes it."""


class CreatedSwarm(Model):
    name: str
    fork: str
    """The Fork that becomes its first Revision when it is approved."""


class Posted(Model):
    after: int
    """Where to follow the message's events from."""


class SnapshotLine(Model):
    path: str
    mode: int
    content: str
    """In base64."""


class Proposed(Model):
    proposal: str


class CreatedFork(Model):
    fork: str
    source: str


class Signed(Model):
    fork: str
    revision: str | None
    """None while more signatures are needed."""
    signed: list[str]
    needed: int


class Denied(Model):
    fork: str
    status: Literal["denied"]


class WebhookPort(Model):
    port: int | None


class SecretNames(Model):
    secrets: list[str]


class PluginView(Model):
    title: str | None
    html: str
    """Untrusted."""


class PluginResource(RootModel[Any]):
    """Whatever the plugin answered, which should be `contentType` and `body`. It is untrusted."""


class Handled(Model):
    """The plugin took the form."""


@router.post("", response_class=Lines, response_model=job_line(CreatedSwarm))
async def create(asked: Creation, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> CreatedSwarm:
        given = await snapshots.Snapshot.open(asked.snapshot)
        policy = await live.controls.requested(asked.policy)
        name = asked.name or given.manifest.name
        fork = await live.driver(Swarms).create(given, name, policy, asked.owner, actor, say)
        return CreatedSwarm(name=name, fork=fork)

    return as_job(live, work)


@router.get("/{name}/revisions")
async def revisions(swarm: Named) -> list[report.RevisionSummary]:
    return report.revisions(swarm)


@router.get("/{name}/events")
async def swarm_events(
    swarm: Named, scope: str | None = None, after: Seq | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> list[report.SwarmEvent]:
    """List the newest events, unless `after` is given. `scope` is `main` or a Fork."""
    return report.events(swarm, scope, after, limit)


@router.post("/{name}/messages")
async def send_message(swarm: Named, asked: Sending, live: Live, actor: Actor) -> Posted:
    """Send a message. With no `to`, it goes through the chat plugin, or else to the first agent."""
    after = live.ledger.committed
    await chat.send(swarm.scope(asked.fork), asked.text, asked.to, actor)
    return Posted(after=after)


@router.get("/{name}/idle", response_class=Lines, response_model=job_line(Nothing))
async def until_idle(swarm: Named, live: Live, fork: str | None = None) -> Lines:
    """Wait until no agent is working or has mail."""
    return as_job(live, lambda _: swarm.scope(fork).until_idle())


@router.get("/{name}/export", response_class=Lines, response_model=SnapshotLine | ResultLine[Nothing] | ErrorLine)
async def export_swarm(swarm: Named, live: Live, actor: Actor, called: str, source: str | None = None) -> Lines:
    """Send each file of a Snapshot: of Main as it is now, or of a Revision, proposal or Fork."""

    async def lines() -> AsyncIterator[bytes]:
        ending: BaseModel = ResultLine(result=None)
        try:
            made, heads = swarm.contents(source)
            origin = {"revisionId": swarm.journal.row["revision"], "agentHeads": heads}
            about = {
                "name": called,
                "description": report.heading(swarm, live.work.get(swarm.journal.swarm)).description,
                "source": origin,
            }
            await note_read(live, actor, source or swarm.journal.swarm, swarm.journal.swarm)
            export = snapshots.export(swarm.resources, made, heads, about)
            async with workers.stream(export.lines, limits=workers.BULK) as stream:
                async for piece in stream:
                    yield piece
        except Exception as error:
            ending = explain(error, live.home)
        yield encode_line(ending)

    return Lines(lines())


@router.post("/{name}/proposals", response_class=Lines, response_model=job_line(Proposed))
async def propose(swarm: Named, asked: Proposing, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> Proposed:
        folders = {f"agent/{name}": path for name, path in asked.workspaces.items()}
        folders |= {f"plugin/{name}": path for name, path in asked.plugins.items()}
        document = written.parse(json.dumps(asked.proposal).encode(), "the proposal")
        return Proposed(proposal=await swarm.propose(document, folders, actor, say))

    return as_job(live, work)


@router.post("/{name}/forks", response_class=Lines, response_model=job_line(CreatedFork))
async def make_fork(swarm: Named, asked: Forking, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> CreatedFork:
        policy = await live.controls.requested(asked.policy) if asked.policy else None
        fork = await swarm.fork(asked.source, policy, asked.keep_edits, actor, say)
        return CreatedFork(fork=fork, source=swarm.journal.fork(fork)["sourceId"])

    return as_job(live, work)


@router.get("/{name}/forks/{fork}")
async def review_fork(swarm: Named, fork: str, live: Live, actor: Actor) -> review.ForkReview:
    """Return what a Fork would change, with the statement to sign."""
    await note_read(live, actor, swarm.of_fork(fork).scope, swarm.journal.swarm)
    return await review.of(swarm, fork)


@router.post("/{name}/forks/{fork}/tests", response_class=Lines, response_model=job_line(list[review.Evidence]))
async def run_tests(swarm: Named, fork: str, live: Live, only: str | None = None) -> Lines:
    async def work(say: Progress) -> list[review.Evidence]:
        return [review.Evidence(**each) for each in await swarm.test(fork, only, say)]

    return as_job(live, work)


@router.post("/{name}/forks/{fork}/approvals", response_class=Lines, response_model=job_line(Signed))
async def approve(swarm: Named, fork: str, asked: Approval, live: Live, actor: Actor, asker: Asker) -> Lines:
    async def work(say: Progress) -> Signed:
        signer = {"actor": actor, "sharesAccount": asker.uid == os.geteuid()}
        try:
            state = await swarm.approve(fork, asked.statement, asked.signature, signer, say)
        except Failure as refusal:
            refused = ApprovalRefused(fork=fork[:100], reason=str(refusal))
            await live.ledger.append(Fact(refused, actor, swarm.journal.swarm))
            raise
        revision = swarm.journal.row["revision"] if state.has_quorum else None
        return Signed(fork=fork, revision=revision, signed=state.signed, needed=state.quorum.needed)

    return as_job(live, work)


@router.post("/{name}/forks/{fork}/denial")
async def deny(swarm: Named, fork: str, asked: Denial, actor: Actor) -> Denied:
    await swarm.deny(fork, asked.frontier, asked.reason, actor)
    return Denied(fork=fork, status="denied")


@router.put("/{name}/port")
async def listen(swarm: Named, asked: Listening, actor: Actor) -> WebhookPort:
    await swarm.listen(asked.port, actor)
    return WebhookPort(port=swarm.hooks.port)


@router.put("/{name}/plugins/{plugin}/secrets")
async def set_secret(swarm: Named, plugin: Name, secret: PluginSecret, actor: Actor) -> SecretNames:
    await asyncio.shield(swarm.change_secret(plugin, secret.name, secret.value, actor))
    return SecretNames(secrets=sorted(swarm.resources.secrets.of(plugin)))


@router.get("/{name}/chat")
async def conversation(swarm: Named) -> list[chat.Line]:
    return await chat.read(swarm.plugin(chat.PLUGIN))


@router.get("/{name}/plugins/{plugin}/view")
async def view(swarm: Named, plugin: str) -> PluginView:
    html = await swarm.plugin(plugin).ask(op="render", given=[])
    return PluginView(title=swarm.plugin(plugin).view, html=str(html))


@router.get("/{name}/plugins/{plugin}/view/{resource}", openapi_extra=ANY_QUERY)
async def view_resource(swarm: Named, plugin: str, resource: str, request: Request) -> PluginResource:
    """Read a resource of a plugin's view. The query is passed on to the plugin."""
    return PluginResource(await swarm.plugin(plugin).ask(op="read", given=[resource, dict(request.query_params)]))


@router.post("/{name}/plugins/{plugin}/view/{action}")
async def view_action(swarm: Named, plugin: str, action: str, form: dict[str, str]) -> Handled:
    await swarm.plugin(plugin).ask(op="handle", given=[action, form])
    return Handled()
