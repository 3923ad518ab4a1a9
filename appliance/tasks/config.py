"""The keys of `task.yaml`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from appliance.documents import Model

MAX_AGENTS = 256


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Lines = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
Text = Annotated[str, Field(coerce_numbers_to_str=True)]


class Section(Model):
    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        """Drop keys that have no value, as when all that was below one is commented out."""
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


class HostFolder(Section):
    source: str
    name: str = Field(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9._-]{0,62}$")
    """It appears, read-only, at /mnt/NAME."""
    roles: tuple[Literal["harness", "grader", "candidate"], ...] = Field(min_length=1)


class About(Section):
    name: Text = Field(min_length=1, max_length=200)
    description: Text = Field(min_length=1)
    tips: Annotated[
        Text, BeforeValidator(lambda tips: "\n".join(map(str, tips)) if isinstance(tips, list) else tips)
    ] = ""
    editable: Lines = ()
    """Patterns for the only files that a submission may change. None means all."""
    image: str = "base"
    """For setup, graders, candidates and the `command` harness."""
    mounts: tuple[HostFolder, ...] = ()


class Parallel(Section):
    max_workers: int = Field(1, ge=1, le=256)


class Grader(Section):
    entrypoint: str | None = Field(None, pattern=r"^[\w.]+:\w+$")
    setup: Lines = ()
    timeout: float = Field(300.0, ge=0)
    args: dict[str, Any] = {}
    private: Lines = ()
    direction: Literal["maximize", "minimize"] = "maximize"
    max_pending_per_agent: int = Field(1, ge=0)
    parallel: Parallel = Parallel()
    separation: Literal["sealed", "shared"] = "sealed"
    programs: Lines = ()
    """What a sealed grader may start beside its own Python."""
    outputs: Lines = ()
    """Files or folders of the checkout that the candidate may write for a sealed grader to read."""
    show_candidate_output: bool | None = None
    """Whether agents may read their candidate's words. By default, only if it cannot have seen hidden data."""


class HeartbeatOptions(Section):
    epsilon: float = Field(0, ge=0)


class Heartbeat(Section):
    name: str = Field(pattern=r"^[\w-]{1,64}$")
    every: int = Field(ge=1)
    is_global: bool = Field(False, alias="global")
    trigger: Literal["interval", "plateau"] = "interval"
    prompt: str = Field("", max_length=20_000)
    options: HeartbeatOptions = HeartbeatOptions()

    @model_validator(mode="before")
    @classmethod
    def _either_spelling(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {"global" if key == "is_global" else key: value for key, value in data.items()}


class Assignment(Section):
    runtime: str | None = None
    model: str | None = None
    count: int = Field(1, ge=1, le=MAX_AGENTS)
    runtime_options: dict[str, Any] = {}


class WarmStart(Section):
    enabled: bool = False


class Agents(Assignment):
    runtime: str = "claude_code"
    assignments: tuple[Assignment, ...] = ()
    max_turns: int = Field(0, ge=0)
    """The most model calls in one turn. Zero means no cap."""
    heartbeat: tuple[Heartbeat, ...] = ()
    timeout: float = Field(1200, ge=0)
    """Seconds of silence after which a harness is restarted."""
    skills: Lines = ()
    research: bool = True
    stagger_seconds: float = Field(0, ge=0)
    warmstart: WarmStart = WarmStart()
    restart_burst_threshold: int = Field(3, ge=0, le=100)
    restart_burst_window: float = Field(30, ge=0)
    restart_pause_seconds: float = Field(300, ge=0)

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if sum(each.count for each in self.assignments) > MAX_AGENTS:
            raise ValueError(f"a run has at most {MAX_AGENTS} agents")
        return self

    def roster(self) -> dict[str, Assignment]:
        """Return each agent by name, with what its assignment leaves out filled in."""
        each = [
            Assignment(
                runtime=group.runtime or self.runtime,
                model=group.model or (self.model if group.runtime in (None, self.runtime) else None),
                runtime_options=self.runtime_options | group.runtime_options,
            )
            for group in self.assignments or (self,)
            for _ in range(group.count)
        ]
        return {f"agent-{number}": assignment for number, assignment in enumerate(each, 1)}


class Sharing(Section):
    attempts: bool = True
    notes: bool = True
    skills: bool = True


class Migration(Section):
    enabled: bool = True
    every: int = Field(50, ge=1)
    rank_window: int = Field(20, ge=1)
    min_evals: int = Field(3, ge=1)
    max_per_cycle: int = Field(2, ge=1, le=4)
    remigration_cooldown: int = Field(100, ge=0)
    notify_island: bool = True
    dest_weighting: Literal["score", "weakest", "uniform", "round_robin"] = "score"


class Islands(Section):
    count: int = Field(1, ge=1, le=16)
    migration: Migration = Migration()


class Workspace(Section):
    repo_path: str = "."
    setup: Lines = ()


class Stop(Section):
    score_threshold: float | None = None
    max_real_attempts: int | None = Field(None, gt=0)


class Run(Section):
    stop: Stop = Stop()


class Config(Section):
    task: About
    grader: Grader = Grader()
    agents: Agents = Agents()
    sharing: Sharing = Sharing()
    islands: Islands = Islands()
    workspace: Workspace = Workspace()
    run: Run = Run()
    policy: dict[str, Any] = {}
    """Narrows the policy that the task is run under."""
