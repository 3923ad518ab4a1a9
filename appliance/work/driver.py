"""What the lifecycle needs from a kind of work."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from appliance.documents import Model
from appliance.errors import Failure
from appliance.kinds import Kind
from appliance.launch.images import Say
from appliance.ledger.events import Event
from appliance.ledger.writer import Blobs
from appliance.work.events import EndState

State = Literal["running", EndState]


class Work(Model):
    """A row of the table of work."""

    id: str
    kind: str
    title: str
    state: State
    code: str | None
    """Why it ended, in a word of its kind's own."""
    detail: str
    started: str
    ended: str | None
    seq: int
    """The event that started it."""
    planned: int
    """The event that last started or resumed it."""
    removed: bool
    purged: bool
    waiting: Literal["halted", "queued"] | None = None
    """What holds all or part of it up now."""


@dataclass(frozen=True)
class Ending:
    state: EndState
    code: str | None = None
    detail: str = ""
    commit: str | None = None
    """The commit that the work made, if it made one."""
    blobs: Blobs = field(default_factory=dict)


@dataclass
class Garbage:
    path: str
    """The path within the home."""
    why: str
    bytes: int = 0


class NoChanges(Model):
    pass


class Driver(ABC):
    """A kind supplies the three abstract methods. The rest have defaults that suit most.

    A piece of work keeps its files in `home.folder_of(kind) / ID`, and its sandboxes have principals below `ID/`.
    That is how they are halted, backed up, collected and purged with no help from the driver.
    """

    kind: ClassVar[Kind]
    Request: ClassVar[type[Model] | None] = None
    """What `submit` takes, unless the kind has a route of its own to start it."""
    Resumption: ClassVar[type[Model]] = NoChanges
    """What may be given with `resume`."""
    Summary: ClassVar[type[BaseModel]] = Work
    Details: ClassVar[type[BaseModel]] = Work
    details_have_bodies: ClassVar[bool] = False
    """Whether reading them must be recorded."""

    @abstractmethod
    async def drive(self, name: str) -> Ending:
        """Do the work, from whatever state the ledger has. It is cancelled when the work or the supervisor stops."""

    @abstractmethod
    def ended(self, name: str, ending: Ending) -> Event:
        """Return the event that records an ending."""

    @abstractmethod
    async def resume(self, work: Work, asked: Any, actor: str, say: Say) -> None:
        """Check a `Resumption`, and pass the event that resumes the work to `Manager.begin`."""

    async def submit(self, asked: Any, actor: str, say: Say) -> str:
        """Check a `Request`, pass the event that starts the work to `Manager.begin`, and return the work's id."""
        raise NotImplementedError

    async def summaries(self, listed: Sequence[Work]) -> Sequence[BaseModel]:
        """Return a `Summary` of each."""
        return listed

    async def details(self, work: Work) -> BaseModel:
        """Return its `Details`."""
        return work

    def principals(self, work: Work) -> list[str]:
        """Return the parts of running work that can be halted by name, even while they have no sandbox."""
        return []

    async def send(self, work: Work, text: str, agent: str | None, actor: str) -> list[str]:
        """Send a message to one agent or else to all, and return their names."""
        raise Failure(f"{work.id} takes no messages")

    def volumes_ended(self, work: Work) -> Mapping[str, str | None]:
        """Say which volumes `gc` may take: by the start of their names, when their use ended, if it has."""
        return {work.id: work.ended}

    async def prune(self, work: Work, before: float, actor: str, *, dry_run: bool) -> Garbage | None:
        """Free what the folder of work that ended `before` then holds for nothing."""
        return None

    async def discard(self, work: Work) -> None:
        """Remove whatever it has outside its folder and its volumes. The work has just been removed or purged."""
        return

    def gauges(self) -> Mapping[str, tuple[str, float]]:
        """Return metrics of its own: by name, what each means and its value."""
        return {}
