"""Skills, libraries and drafts."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from appliance import workers
from appliance.api.common import Actor, Lines, Live, Progress, as_job, last_read, note_read
from appliance.api.jobs import pieces
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.launch.controls import PolicyChoice
from appliance.skills import drafts, libraries, reading
from appliance.skills import router as routing
from appliance.skills.events import LIBRARY_NAME, Library
from appliance.skills.selection import Mode, Selection
from appliance.workflows.asks import Asks

router = APIRouter(prefix="/skills", tags=["skills"])
Text = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00-\x1f]*$")]


class Overwrite(Model):
    overwrite: bool = False


class Approval(Overwrite):
    as_of: int | None = Field(None, ge=0, le=1 << 53)
    """The `as_of` of the review. By default, that of the asker's last review, or else the draft's own event."""


class Import(Overwrite):
    folders: list[Path] = Field(min_length=1, max_length=20_000)
    """Each is a skill, or holds some."""


class Update(PolicyChoice):
    ref: Text | None = None
    force: bool = False


class Install(Update):
    source: Text
    """An absolute path, or an http(s) address."""
    name: str | None = Field(None, pattern=LIBRARY_NAME)
    path: Text = ""


class Version(Model):
    digest: str = Field(pattern="^[0-9a-f]{4,64}$")


class Switch(Model):
    enabled: bool


class Rejection(Model):
    reason: Text = ""


@router.get("")
async def list_skills(live: Live, mode: Mode | None = None) -> list[dict[str, Any]]:
    times = {row["name"]: row["time"] for row in live.ledger.rows("SELECT name, time FROM skills")}
    return [skill.model_dump() | {"time": times.get(name)} for name, skill in live.skills.select(mode).skills.items()]


@router.post("", response_class=Lines)
async def import_skills(asked: Import, live: Live, actor: Actor) -> Lines:
    async def work(_say: Progress) -> dict[str, Any]:
        staged = await live.skills.import_(asked.folders, actor, overwrite=asked.overwrite)
        shown = {"name", "digest", "role", "skills"}
        return {
            "skills": [each.model_dump(include=shown) for each in staged.skills],
            "warnings": staged.warnings,
        }

    return as_job(live, work)


@router.get("/search")
async def search(
    live: Live,
    q: Annotated[str, Query(max_length=4096)],
    mode: Mode | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 10,
) -> list[dict[str, str]]:
    """Best first. No match is a valid answer."""
    return await live.skills.search(live.skills.select(mode), q, limit)


@router.get("/named/{name}")
async def show(name: str, live: Live, digest: str | None = None) -> dict[str, Any]:
    skill = live.skills.version(name, digest)
    page, paths = await workers.run(reading.outline, live.skills.folder_of(skill))
    return skill.model_dump() | {"text": page.decode("utf-8-sig"), "paths": paths, "versions": _versions(live, name)}


def _versions(live: Live, name: str) -> list[dict[str, Any]]:
    return list(live.ledger.rows("SELECT digest, time, actor FROM skill_versions WHERE name = ? ORDER BY seq", name))


@router.get("/named/{name}/versions")
async def history(name: str, live: Live) -> list[dict[str, Any]]:
    """Oldest first. A removal has no digest."""
    if not (found := _versions(live, name)):
        raise NotFound(f"there has never been a skill {name}")
    return found


@router.put("/named/{name}")
async def restore(name: str, asked: Version, live: Live, actor: Actor) -> dict[str, Any]:
    return (await live.skills.restore(name, asked.digest, actor)).model_dump()


@router.delete("/named/{name}")
async def remove(name: str, live: Live, actor: Actor) -> dict[str, str]:
    await live.skills.remove(name, actor)
    return {"removed": name}


@router.get("/files", response_class=Lines)
async def files(live: Live, mode: Mode = "researcher", name: str | None = None) -> Lines:
    """A line for each skill, the router included, with each file's path, mode and base64. Then one that says `done`."""
    selection = Selection([live.skills.version(name)], routed=False) if name else live.skills.select(mode)

    folders = {name: live.skills.folder_of(skill) for name, skill in selection.skills.items()}
    return Lines(await pieces(reading.lines, selection, folders))


@router.get("/router")
async def taxonomy(live: Live, mode: Mode | None = None) -> dict[str, Any]:
    areas = {
        area: {family: [skill.name for skill in members] for family, members in families.items()}
        for area, families in routing.taxonomy(live.skills.select(mode).skills.values()).items()
    }
    return {"enabled": live.skills.is_routed, "areas": areas}


@router.put("/router")
async def switch_router(asked: Switch, live: Live, actor: Actor) -> dict[str, Any]:
    await live.skills.set_router(actor, enabled=asked.enabled)
    return await taxonomy(live)


@router.get("/libraries")
async def list_libraries(live: Live) -> list[dict[str, Any]]:
    return libraries.status(live.skills)


@router.post("/libraries", response_class=Lines)
async def install(asked: Install, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> dict[str, Any]:
        name, policy = asked.name or libraries.name_for(asked.source), await live.controls.requested(asked.policy)
        path = "/".join(Path("/", asked.path).parts[1:])
        wanted = Library(name=name, source=asked.source, ref=asked.ref or "HEAD", path=path)
        return await libraries.install(live.skills, wanted, policy, actor, say, force=asked.force)

    return as_job(live, work)


@router.post("/libraries/{name}/update", response_class=Lines)
async def update(name: str, asked: Update, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> dict[str, Any]:
        known, policy = libraries.named(live.skills, name), await live.controls.requested(asked.policy)
        wanted = known.model_copy(update={"ref": asked.ref or known.ref})
        return await libraries.update(live.skills, wanted, policy, actor, say, force=asked.force)

    return as_job(live, work)


@router.delete("/libraries/{name}")
async def uninstall(name: str, live: Live, actor: Actor) -> dict[str, list[str]]:
    return {"removed": await libraries.uninstall(live.skills, name, actor)}


@router.get("/drafts")
async def list_drafts(live: Live) -> list[dict[str, Any]]:
    return drafts.listing(live.skills)


@router.get("/drafts/{name}")
async def review(name: str, live: Live, actor: Actor) -> dict[str, Any]:
    await note_read(live, actor, name, drafts.named(live.skills, name)["run"])
    return await drafts.describe(live.skills, name)


@router.post("/drafts/{name}/check", response_class=Lines)
async def check(name: str, asked: PolicyChoice, live: Live, actor: Actor) -> Lines:
    """Run its checks again. By default, under the policy that its Creator had."""

    async def work(say: Progress) -> dict[str, Any]:
        policy = await live.controls.requested(asked.policy) if asked.policy else None
        await live.driver(Asks).check_draft(drafts.named(live.skills, name, *drafts.OPEN), policy, actor, say)
        return drafts.named(live.skills, name)

    return as_job(live, work)


@router.post("/drafts/{name}/approve")
async def approve(name: str, asked: Approval, live: Live, actor: Actor) -> dict[str, Any]:
    as_of = last_read(live, actor, name) if asked.as_of is None else asked.as_of
    await drafts.approve(live.skills, name, actor, overwrite=asked.overwrite, as_of=as_of)
    return drafts.named(live.skills, name)


@router.post("/drafts/{name}/reject")
async def reject(name: str, asked: Rejection, live: Live, actor: Actor) -> dict[str, Any]:
    await drafts.reject(live.skills, name, asked.reason, actor)
    return drafts.named(live.skills, name)
