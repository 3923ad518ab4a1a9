"""Skills, libraries and drafts."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from appliance.api.common import Actor, Live, Progress, as_job, note_read
from appliance.api.jobs import pieces
from appliance.api.responses import Lines, Removed, job_line
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.launch.controls import PolicyChoice
from appliance.ledger import queries
from appliance.skills import catalog, drafts, libraries, reading
from appliance.skills.events import LIBRARY_NAME, Library
from appliance.skills.graphs import Skill
from appliance.skills.reports import (
    DoneLine,
    Draft,
    DraftReview,
    ImportedSkill,
    ImportedSkills,
    LibraryStatus,
    LibraryUpdate,
    ListedSkill,
    SearchHit,
    SkillDetails,
    SkillFilesLine,
    SkillVersion,
    Taxonomy,
)
from appliance.skills.selection import Mode, Selection
from appliance.workflows.asks import Asks

router = APIRouter(prefix="/skills", tags=["skills"])
Text = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00-\x1f]*$")]


class Overwrite(Model):
    overwrite: bool = False


class DraftApproval(Overwrite):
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


class RemovedSkills(Model):
    removed: list[str]


@router.get("")
async def list_skills(live: Live, mode: Mode | None = None) -> list[ListedSkill]:
    return catalog.listing(live.skills, mode)


@router.post("", response_class=Lines, response_model=job_line(ImportedSkills))
async def import_skills(asked: Import, live: Live, actor: Actor) -> Lines:
    async def work(_say: Progress) -> ImportedSkills:
        staged = await live.skills.import_(asked.folders, actor, overwrite=asked.overwrite)
        imported = [
            ImportedSkill(name=each.name, digest=each.digest, role=each.role, skills=each.skills)
            for each in staged.skills
        ]
        return ImportedSkills(skills=imported, warnings=staged.warnings)

    return as_job(live, work)


@router.get("/search")
async def search(
    live: Live,
    q: Annotated[str, Query(max_length=4096)],
    mode: Mode | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 10,
) -> list[SearchHit]:
    """Find skills by their words, best first. No match is a valid answer."""
    return [SearchHit.model_validate(hit) for hit in await live.skills.search(live.skills.select(mode), q, limit)]


@router.get("/named/{name}")
async def show(name: str, live: Live, digest: str | None = None) -> SkillDetails:
    return await catalog.details(live.skills, name, digest)


@router.get("/named/{name}/versions")
async def history(name: str, live: Live) -> list[SkillVersion]:
    """List a skill's versions and removals, oldest first."""
    if not (found := catalog.versions(live.ledger, name)):
        raise NotFound(f"there has never been a skill {name}")
    return found


@router.put("/named/{name}")
async def restore(name: str, asked: Version, live: Live, actor: Actor) -> Skill:
    return await live.skills.restore(name, asked.digest, actor)


@router.delete("/named/{name}")
async def remove(name: str, live: Live, actor: Actor) -> Removed:
    await live.skills.remove(name, actor)
    return Removed(removed=name)


@router.get("/files", response_class=Lines, response_model=SkillFilesLine | DoneLine)
async def files(live: Live, mode: Mode = "researcher", name: str | None = None) -> Lines:
    """Send a line for each skill, the router included, and then one that says `done`."""
    selection = Selection([live.skills.version(name)], routed=False) if name else live.skills.select(mode)
    folders = {name: live.skills.folder_of(skill) for name, skill in selection.skills.items()}
    return Lines(await pieces(reading.lines, selection, folders))


@router.get("/router")
async def taxonomy(live: Live, mode: Mode | None = None) -> Taxonomy:
    return catalog.taxonomy(live.skills, mode)


@router.put("/router")
async def switch_router(asked: Switch, live: Live, actor: Actor) -> Taxonomy:
    await live.skills.set_router(actor, enabled=asked.enabled)
    return catalog.taxonomy(live.skills)


@router.get("/libraries")
async def list_libraries(live: Live) -> list[LibraryStatus]:
    return libraries.status(live.skills)


@router.post("/libraries", response_class=Lines, response_model=job_line(LibraryUpdate))
async def install(asked: Install, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> LibraryUpdate:
        name = asked.name or libraries.name_for(asked.source)
        policy = await live.controls.requested(asked.policy)
        path = "/".join(Path("/", asked.path).parts[1:])
        wanted = Library(name=name, source=asked.source, ref=asked.ref or "HEAD", path=path)
        return await libraries.install(live.skills, wanted, policy, actor, say, force=asked.force)

    return as_job(live, work)


@router.post("/libraries/{name}/update", response_class=Lines, response_model=job_line(LibraryUpdate))
async def update(name: str, asked: Update, live: Live, actor: Actor) -> Lines:
    async def work(say: Progress) -> LibraryUpdate:
        known = libraries.named(live.skills, name)
        policy = await live.controls.requested(asked.policy)
        wanted = known.model_copy(update={"ref": asked.ref or known.ref})
        return await libraries.update(live.skills, wanted, policy, actor, say, force=asked.force)

    return as_job(live, work)


@router.delete("/libraries/{name}")
async def uninstall(name: str, live: Live, actor: Actor) -> RemovedSkills:
    return RemovedSkills(removed=await libraries.uninstall(live.skills, name, actor))


@router.get("/drafts")
async def list_drafts(live: Live) -> list[Draft]:
    return drafts.listing(live.skills)


@router.get("/drafts/{name}")
async def review(name: str, live: Live, actor: Actor) -> DraftReview:
    await note_read(live, actor, name, drafts.named(live.skills, name).run)
    return await drafts.describe(live.skills, name)


@router.post("/drafts/{name}/check", response_class=Lines, response_model=job_line(Draft))
async def check(name: str, asked: PolicyChoice, live: Live, actor: Actor) -> Lines:
    """Run a draft's checks again, by default under the policy that its Creator had."""

    async def work(say: Progress) -> Draft:
        policy = await live.controls.requested(asked.policy) if asked.policy else None
        await live.driver(Asks).check_draft(drafts.named(live.skills, name, *drafts.OPEN), policy, actor, say)
        return drafts.named(live.skills, name)

    return as_job(live, work)


@router.post("/drafts/{name}/approve")
async def approve(name: str, asked: DraftApproval, live: Live, actor: Actor) -> Draft:
    as_of = asked.as_of
    if as_of:
        drafts.check_reviewable(live.ledger, name, as_of)
    if as_of is None:
        as_of = queries.last_by(live.ledger, actor, f"{name}/bodies")  # a review is recorded as a read of bodies
    await drafts.approve(live.skills, name, actor, overwrite=asked.overwrite, as_of=as_of)
    return drafts.named(live.skills, name)


@router.post("/drafts/{name}/reject")
async def reject(name: str, asked: Rejection, live: Live, actor: Actor) -> Draft:
    await drafts.reject(live.skills, name, asked.reason, actor)
    return drafts.named(live.skills, name)
