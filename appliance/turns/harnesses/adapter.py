"""What the turn loop needs from a harness. An adapter does no I/O: messages go in, and bytes come out."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from appliance.gateway.providers import Api as ProviderApi
from appliance.turns.harnesses import families
from sandbox.spec import Outcome

WORKTREE = "/work"
HOME = "/home/agent"


def is_final(status: int) -> bool:
    """Return whether a model call that failed with this HTTP status would fail again, as a refusal would."""
    return 400 <= status < 500 and status not in (408, 409, 429)


class Options(BaseModel):
    """`agents.runtime_options`, which CORAL lets hold anything."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    command: str | tuple[str, ...] | None = None
    image: str | None = None
    role_file: str | None = None
    effort: str | None = Field(
        None, pattern=r"^[a-z]+$", validation_alias=AliasChoices("effort", "model_reasoning_effort")
    )
    api: families.Api | None = None
    env: dict[str, str] = {}


@dataclass(frozen=True)
class Subagent:
    """A subagent, for harnesses that have them."""

    name: str
    about: str
    prompt: str


@dataclass(frozen=True)
class HarnessConfig:
    instructions: str
    options: Options = field(default_factory=Options)
    model: str | None = None
    conversation: str | None = None
    """The harness's own id for the conversation to take up."""
    branch: bool = False
    """Continue it under a new id, leaving the original as it was."""
    may_search: bool = False
    """Whether the policy allows the provider's web search."""
    subagents: tuple[Subagent, ...] = ()

    @property
    def route(self) -> tuple[str, str]:
        """Return the API and the model's name there, for a harness that speaks several."""
        if self.options.api:
            return self.options.api, self.model or ""
        name = re.sub(r"^(anthropic|claude|openai)/", "", self.model or "")
        return families.api_of(name), name


@dataclass(frozen=True)
class Ending:
    completed: bool
    detail: str = ""


class Adapter(ABC):
    image: ClassVar[str | None] = None
    """The harness's image. None means the task's own."""
    takes_mail: ClassVar[bool] = True
    takes_instructions: ClassVar[bool] = True
    """Whether it reads `HarnessConfig.instructions`. If not, a driver puts them in its first mail."""
    needs_command: ClassVar[bool] = False
    needs_model: ClassVar[bool] = False
    default_api: ClassVar[ProviderApi | None] = None
    """For a harness that has a default model, the kind of provider that it calls."""
    known_models: ClassVar[tuple[str, ...]] = ()
    """The default of the version in our image, and then the others that it knows, in order of preference."""
    skills_folder: ClassVar[str] = ".agents/skills"

    def __init__(self, config: HarnessConfig) -> None:
        self.config = config
        self.conversation = config.conversation
        self.outbox = bytearray()
        self.pause = 0.0
        """Seconds to wait before the outbox is next sent."""
        self.finished = False
        """There is nothing more to send, so stdin can be closed."""
        self.ending: Ending | None = None
        self.said: list[str] = []
        """The pieces of the model's last message."""

    @abstractmethod
    def argv(self) -> list[str]: ...

    @property
    def requested_model(self) -> str | None:
        """Return the model as its requests will name it, if that is known beforehand."""
        return None

    def env(self) -> dict[str, str]:
        return {}

    def files(self) -> dict[str, str]:
        """Return the files to write into HOME before each turn."""
        return {}

    @abstractmethod
    def begin(self, prompt: str) -> None: ...

    def receive(self, message: dict[str, Any]) -> None:  # noqa: B027
        """Handle one line of the harness's stdout. It is untrusted, and may have any shape."""

    def deliver(self, text: str) -> bool:
        """Pass mail into the running turn. False if it has to wait."""
        return False

    def conclude(self, outcome: Outcome) -> Ending:
        """Return how the turn ended. Harnesses exit with 0 after failing, so their own report counts for more."""
        return self.ending or Ending(False, f"the harness {outcome} before it finished")

    def send(self, message: Mapping[str, Any]) -> None:
        self.outbox += json.dumps(message).encode() + b"\n"

    def finish(self, completed: bool, detail: object = "") -> None:
        self.finished = True
        self.ending = Ending(completed, str(detail or "")[:2000])

    def own_command(self) -> list[str]:
        command = self.config.options.command or ()
        return ["sh", "-c", command] if isinstance(command, str) else list(command)
