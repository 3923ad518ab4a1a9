"""The policy: one envelope for each role. The presets in `policies/` hold the default values."""

import hashlib
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

import rfc8785
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, Field, field_validator, model_serializer, model_validator

from appliance.documents import Model
from appliance.policy import globs, hosts
from appliance.policy.units import Duration, Size, at_least

Role = Literal["harness", "grader", "candidate", "setup", "plugin", "script"]
ROLES: tuple[Role, ...] = get_args(Role)
DOOR_PORT = 4000

Pattern = Annotated[str, AfterValidator(globs.check)]
SILENCE_SECONDS = 1200
Port = Annotated[int, Field(ge=1, le=65535)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9_./-]+$", max_length=316, coerce_numbers_to_str=True)]
Count = Annotated[int, Field(gt=0, le=10**15)]


class Limits(Model):
    cpus: float = Field(ge=0.01, le=4096)
    """Cores' worth of CPU time. A sandbox that wants more is slowed, not ended."""
    memory: Annotated[Size, at_least("32MiB")]
    """With no swap. Files in /tmp count towards it."""
    pids: int = Field(ge=8, le=16384)
    """Processes and threads."""
    disk: Annotated[Size, at_least("1MiB")]
    """For /tmp, for /dev/shm, and for an agent's worktree and HOME together."""
    inodes: int = Field(ge=64, le=10**9)
    """Files and folders in each of those."""
    output: Annotated[Size, at_least("1KiB")]
    """Of stdout and stderr together."""
    time: Duration
    requests: Count
    """Through the door in the sandbox's life, with one more for each 64 KiB sent to a model."""


class Budget(Model):
    """Leave a value out for no limit."""

    usd: float | None = Field(None, ge=0)
    tokens: int | None = Field(None, ge=0, le=10**15)

    def as_text(self) -> str:
        """Describe the budget, or return an empty string if there is no limit."""
        amounts = [] if self.usd is None else [f"${self.usd:g}"]
        if self.tokens is not None:
            amounts.append(f"{self.tokens:,} tokens")
        return " or ".join(amounts)


class DefaultBudget(Model):
    """It stands in for a budget in dollars, and lets models with no price through."""

    usd: float | None = Field(None, ge=0)


class Models(Model):
    allow: tuple[Pattern, ...] = ()
    """Model names, where `*` is any text."""
    provider_tools: tuple[Pattern, ...] = ()
    """What a request may ask of its provider beyond an answer, such as `web_search*`. These can send data out."""
    budget: Budget = Budget()
    """For one principal, over all its sandboxes."""
    calls_per_minute: Count | None = None


class Destination(Model):
    host: Annotated[str, AfterValidator(hosts.canonical_pattern)]
    """A name, an address, `*.example.org` for its subdomains, or `*`."""
    port: Port = 443
    private: bool = False
    """Whether it may be a loopback, private or link-local address, or one of this host's own."""


class Forward(Destination):
    host: Annotated[str, AfterValidator(hosts.canonical)]
    port: Port
    listen: int | None = Field(None, ge=1024, le=65535)
    """The port on localhost in the sandbox. By default, the same as `port`."""

    @property
    def local_port(self) -> int:
        return self.listen or self.port


class Package(Model):
    """Written as `name` or `name==version`. A lock file supplies hashes too."""

    name: Annotated[Pattern, AfterValidator(canonicalize_name), Field(pattern=r"^[a-z0-9*-]+$")]
    version: str | None = None
    hashes: Annotated[tuple[str, ...], AfterValidator(lambda hashes: tuple(sorted(set(hashes))))] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        name, _, version = value.replace(" ", "").partition("==")
        if set(name) & set("<>~!=["):
            raise ValueError(f"{value!r}: write `name` or `name==version`")
        return {"name": name, "version": version or None}

    @model_serializer
    def _to_text(self) -> Any:
        if self.hashes:
            return {"name": self.name, "version": self.version, "hashes": list(self.hashes)}
        return f"{self.name}=={self.version}" if self.version else self.name


class Envelope(Model):
    limits: Limits
    models: Models = Models()
    egress: tuple[Destination, ...] = ()
    """What the HTTP and CONNECT proxy may reach."""
    forwards: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")], Forward] = {}
    """Plain TCP connections, each offered as a port on localhost."""
    packages: tuple[Package, ...] = ()
    """What the Python package mirror serves: names, patterns, pins or `{lock: FILE}`."""

    @field_validator("forwards")
    @classmethod
    def _ports_are_free(cls, forwards: dict[str, Forward]) -> dict[str, Forward]:
        taken = {DOOR_PORT}
        for name, forward in forwards.items():
            if forward.local_port < 1024 or forward.local_port in taken:
                raise ValueError(f"{name} cannot listen on {forward.local_port}; set `listen` to a free port over 1023")
            taken.add(forward.local_port)
        return forwards

    @property
    def grants_anything(self) -> bool:
        return bool(self.models.allow or self.egress or self.forwards or self.packages)


class GradingEnvelope(Envelope):
    gpus: int = Field(0, ge=0, le=64)
    runtime_class: Label | None = None
    """For its pods, if the host policy sends this role to Kubernetes."""
    node_selector: dict[Label, Label] = {}
    """The labels that its pods' nodes must have."""


class GraderEnvelope(GradingEnvelope):
    allow_shared: bool = False
    """Whether a task may run the candidate inside the grader's sandbox, where it can forge its score."""


class SwarmLimits(Model):
    """They bound a runaway exchange, in Main and in each Fork."""

    messages: Count = 100
    """Between agents, following from one message from outside."""
    turns_per_minute: Count = 60


class Policy(Model):
    runtime: Literal["runc", "runsc"]
    """`runsc` is gVisor: slower, with a kernel of its own between the sandbox and the host's."""
    harness: Envelope
    grader: GraderEnvelope
    candidate: GradingEnvelope
    setup: Envelope
    plugin: Envelope
    script: Envelope
    run_budget: Budget = Budget()
    """For all the model calls of one piece of work."""
    # Left out when empty, so that a policy that was stored without it keeps its digest.
    default_budget: DefaultBudget = Field(DefaultBudget(), exclude_if=lambda budget: budget.usd is None)
    """For one piece of work, unless `run_budget.usd` is set or `harness.models.budget.usd` is at least as large."""
    silence: Duration = Field(SILENCE_SECONDS, exclude_if=lambda seconds: seconds == SILENCE_SECONDS)
    """How long a harness may print nothing and call no model before its turn is ended. A run has `agents.timeout`."""
    swarm: SwarmLimits = SwarmLimits()

    def envelope(self, role: Role) -> Envelope:
        envelope: Envelope = getattr(self, role)
        return envelope

    @property
    def default_budget_in_force(self) -> DefaultBudget:
        """Return the default budget, or an empty one if this policy names a budget that takes its place."""
        default = self.default_budget.usd
        for_one_agent = self.harness.models.budget.usd
        if default is None or self.run_budget.usd is not None:
            return DefaultBudget()
        if for_one_agent is not None and for_one_agent >= default:
            return DefaultBudget()
        return self.default_budget

    @property
    def work_usd(self) -> float | None:
        """Return the most that one piece of work may spend. Ask it of an effective policy."""
        return min((usd for usd in (self.run_budget.usd, self.default_budget.usd) if usd is not None), default=None)

    def budget_notice(self) -> str | None:
        """Return what to tell a person who starts work under this effective policy."""
        scopes = {
            "this work": Budget(usd=self.work_usd, tokens=self.run_budget.tokens),
            "each agent": self.harness.models.budget,
        }
        parts = [f"{budget.as_text()} for {scope}" for scope, budget in scopes.items() if budget.as_text()]
        if not parts:
            return None
        if self.work_usd == self.run_budget.usd:
            return f"Budget: {'; '.join(parts)}."
        parts[0] += ", by default"
        return f"Budget: {'; '.join(parts)}. To change it, set `run_budget: {{usd: N}}` in a policy."

    def having(self, **parts: Model) -> "Policy":
        """Return a copy with these parts replaced. `model_copy` would carry the old digest along."""
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields} | parts)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(rfc8785.dumps(self.model_dump(mode="json"))).hexdigest()
