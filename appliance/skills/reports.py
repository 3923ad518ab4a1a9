"""Skills, libraries and drafts as the API shows them."""

from typing import Literal

from appliance.documents import Model
from appliance.skills.events import CheckResult
from appliance.skills.graphs import Skill
from appliance.skills.manifest import Role


class ListedSkill(Skill):
    time: str | None
    """When this version went live. None for the skill that is part of the appliance."""


class SkillVersion(Model):
    digest: str | None
    """None for a removal."""
    time: str
    actor: str


class SkillOutline(Skill):
    paths: list[str]
    versions: list[SkillVersion]


class SkillDetails(SkillOutline):
    text: str
    """Its SKILL.md."""


class ImportedSkill(Model):
    name: str
    digest: str
    role: Role
    skills: int


class ImportedSkills(Model):
    skills: list[ImportedSkill]
    warnings: list[str]


class SearchHit(Model):
    name: str
    digest: str
    role: Role
    path: str
    description: str


class SkillFilesLine(Model):
    name: str
    files: list[tuple[str, int, str]]
    """The path, mode and base64 of each."""


class DoneLine(Model):
    done: Literal[True]


class Taxonomy(Model):
    enabled: bool
    """Whether agents are given the router."""
    areas: dict[str, dict[str, list[str]]]
    """The names of skills, by area and family."""


class LibraryStatus(Model):
    name: str
    source: str
    ref: str
    path: str
    commit: str | None
    time: str
    skills: int
    edited: list[str]
    """Its skills that were replaced here."""
    missing: list[str]
    """Its skills that were removed here."""


class LibraryUpdate(Model):
    name: str
    commit: str | None
    skills: int
    changed: list[str]
    removed: list[str]
    backup: dict[str, str]
    """The digest of each local version that `force` replaced."""


class DraftState(Model):
    id: str
    state: str


class Draft(DraftState):
    run: str
    author: str
    time: str
    seq: int
    """The event that submitted it."""
    skills: list[Skill]
    faults: list[str]
    checks: list[CheckResult]
    decided_by: str | None


class DraftReview(Draft):
    replaces: list[str]
    """The live skills that approving it would overwrite."""
    as_of: int
    """The last change to any skill. An approval that gives this overwrites nothing that has changed since."""
    command: str
    diff: str
    logs: dict[str, str]
    """The output of each check."""
