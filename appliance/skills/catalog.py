"""Lists and describes the skills in the store."""

from appliance import workers
from appliance.ledger.reader import Reader
from appliance.skills import reading, router
from appliance.skills.reports import ListedSkill, SkillDetails, SkillVersion, Taxonomy
from appliance.skills.selection import Mode
from appliance.skills.store import Skills


def listing(store: Skills, mode: Mode | None) -> list[ListedSkill]:
    times = {row["name"]: row["time"] for row in store.ledger.rows("SELECT name, time FROM skills")}
    return [ListedSkill(**vars(skill), time=times.get(name)) for name, skill in store.select(mode).skills.items()]


def versions(ledger: Reader, name: str) -> list[SkillVersion]:
    """Return every version and removal of a skill, oldest first."""
    rows = ledger.rows("SELECT digest, time, actor FROM skill_versions WHERE name = ? ORDER BY seq", name)
    return [SkillVersion(**row) for row in rows]


async def details(store: Skills, name: str, digest: str | None) -> SkillDetails:
    """Describe the live version of a skill, or else the one whose digest begins with `digest`."""
    skill = store.version(name, digest)
    page, paths = await workers.run(reading.outline, store.folder_of(skill))
    return SkillDetails(
        **dict(skill), text=page.decode("utf-8-sig"), paths=paths, versions=versions(store.ledger, name)
    )


def taxonomy(store: Skills, mode: Mode | None = None) -> Taxonomy:
    areas = {
        area: {family: [skill.name for skill in members] for family, members in families.items()}
        for area, families in router.taxonomy(store.select(mode).skills.values()).items()
    }
    return Taxonomy(enabled=store.is_routed, areas=areas)
