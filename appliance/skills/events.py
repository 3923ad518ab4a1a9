"""Events of skills, libraries and drafts."""

from pydantic import Field

from appliance.documents import Model
from appliance.ledger.events import Event
from appliance.skills.graphs import Skill

LIBRARY_NAME = r"^[a-z0-9][a-z0-9-]{0,63}$"


class Library(Model):
    name: str = Field(pattern=LIBRARY_NAME)
    source: str
    ref: str = "HEAD"
    path: str = ""
    """The folder of the repository that holds the skills."""
    commit: str | None = None
    skills: dict[str, str] = {}
    """The digest of each skill at that commit."""


class CheckResult(Model):
    name: str
    passed: bool
    detail: str
    sandbox: str


class SkillsChanged(Event):
    TYPE = "skills.changed"
    added: list[Skill]
    removed: list[str]


class SkillsSelected(Event):
    TYPE = "skills.selected"
    id: str
    skills: dict[str, str]


class RouterSwitched(Event):
    TYPE = "router.switched"
    enabled: bool


class LibraryInstalled(Event):
    TYPE = "library.installed"
    library: Library
    backup: dict[str, str]


class LibraryRemoved(Event):
    TYPE = "library.removed"
    name: str


class DraftSubmitted(Event):
    TYPE = "draft.submitted"
    TEXTS = ("skills.*.description", "skills.*.routes", "faults")
    id: str
    skills: list[Skill]
    faults: list[str]


class DraftChecked(Event):
    TYPE = "draft.checked"
    id: str
    checks: list[CheckResult]
    passed: bool


class DraftApproved(Event):
    TYPE = "draft.approved"
    id: str
    skills: dict[str, str]


class DraftRejected(Event):
    TYPE = "draft.rejected"
    id: str
    reason: str
