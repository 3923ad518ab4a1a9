"""The verbs that every kind of work has. They are written once, and served under each kind's own path."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from appliance.api.common import Actor, Live, Progress, as_job, note_read
from appliance.api.responses import Lines, Removed, job_line
from appliance.documents import Model
from appliance.work.driver import Driver, State, Work

router = APIRouter(prefix="/work", tags=["work"])


class Message(Model):
    text: str = Field(min_length=1, max_length=100_000)
    agent: str | None = None


class StartedWork(Model):
    id: str


class Sent(Model):
    to: list[str]


class Resumed(Model):
    id: str
    state: Literal["running"] = "running"
    after: int
    """Where to follow its events from."""
    notes: list[str]
    """For the operator."""


@router.get("")
async def list_work(live: Live, state: State | None = None) -> list[Work]:
    """List work of every kind, oldest first."""
    return live.work.listing(state=state)


@router.get("/{name}")
async def one_work(name: str, live: Live) -> Work:
    """Return work of any kind, even if it has been removed."""
    return live.work.find(name)


def verbs(driver: Driver) -> APIRouter:
    kind = driver.kind
    routes = APIRouter(
        prefix=f"/{kind.path}", tags=[kind.path], generate_unique_id_function=lambda route: f"{route.name}_{kind.name}"
    )

    if driver.Request:

        @routes.post("", response_class=Lines, response_model=job_line(StartedWork))
        async def start(asked: driver.Request, live: Live, actor: Actor) -> Lines:  # type: ignore[name-defined]
            """Start a piece of work. The result comes once it has started."""

            async def work(say: Progress) -> StartedWork:
                return StartedWork(id=await driver.submit(asked, actor, say))

            return as_job(live, work)

    @routes.get("", response_model=list[driver.Summary])  # type: ignore[name-defined]
    async def list_every(live: Live) -> Sequence[BaseModel]:
        return await driver.summaries(live.work.listing(kind))

    @routes.get("/{name}", response_model=driver.Details)
    async def show(name: str, live: Live, actor: Actor) -> BaseModel:
        work = live.work.get(name, kind)
        if driver.details_have_bodies:
            await note_read(live, actor, work.id, work.id)
        return await driver.details(work)

    @routes.post("/{name}/stop", response_model=driver.Summary)
    async def stop(name: str, live: Live, actor: Actor) -> BaseModel:
        """Stop a piece of work. It can be resumed."""
        work = live.work.get(name, kind)
        await live.work.stop(work.id, actor)
        [summary] = await driver.summaries([live.work.get(work.id)])
        return summary

    @routes.post("/{name}/resume")
    async def resume(
        name: str,
        live: Live,
        actor: Actor,
        asked: Annotated[driver.Resumption | None, Body()] = None,  # type: ignore[name-defined]
    ) -> Resumed:
        return await resume_with(driver, name, asked or driver.Resumption(), live, actor)

    @routes.post("/{name}/mail")
    async def send(name: str, message: Message, live: Live, actor: Actor) -> Sent:
        return Sent(to=await driver.send(live.work.with_files(name, kind), message.text, message.agent, actor))

    @routes.delete("/{name}")
    async def remove(name: str, live: Live, actor: Actor) -> Removed:
        """Remove the files of a piece of work. What the ledger holds of it stays."""
        work = live.work.get(name, kind)
        await live.remover.remove(work, actor)
        return Removed(removed=work.id)

    return routes


async def resume_with(driver: Driver, name: str, asked: Model, live: Live, actor: str) -> Resumed:
    work = live.work.with_files(name, driver.kind)
    notes: list[str] = []
    await driver.resume(work, asked, actor, notes.append)
    return Resumed(id=work.id, after=live.work.get(work.id).planned - 1, notes=notes)
