"""What is fixed when an ask or a workflow starts. It is stored in the ledger, and resuming reads it back."""

import math
import os
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import Field

from appliance import documents
from appliance.documents import Model
from appliance.errors import BadInput
from appliance.launch.images import BASE
from appliance.policy.model import Policy
from appliance.skills.selection import Mode
from appliance.turns.harnesses import ADAPTERS, canonical
from appliance.turns.harnesses.adapter import Options

MAX_PROMPT = 1 << 20
MAX_SCRIPT = 256 << 10
MAX_CALLS = 1000
MAX_CONCURRENCY = 16
Prompt = Annotated[str, Field(min_length=1, max_length=MAX_PROMPT)]
Script = Annotated[str, Field(min_length=1, max_length=MAX_SCRIPT)]
Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class Setup(Model):
    """The settings that every agent of an ask or a workflow shares."""

    mode: Mode
    harness: str
    model: str | None
    options: Options
    policy: Policy
    seed: str

    @property
    def image(self) -> str:
        return self.options.image or ADAPTERS[self.harness].image or BASE


class Limits(Model):
    concurrency: int = Field(
        default_factory=lambda: min(max((os.cpu_count() or 1) - 2, 4), MAX_CONCURRENCY), ge=1, le=MAX_CONCURRENCY
    )
    calls: int = Field(MAX_CALLS, ge=1, le=MAX_CALLS)
    """Of `agent`, counting retries and replays."""
    tokens: int | None = Field(None, ge=0, le=10**15)


class Plan(Model):
    """What is fixed when a workflow starts or resumes."""

    id: str
    name: str
    setup: Setup
    script: str
    args: Any
    tiers: dict[str, str]
    limits: Limits
    unattended: bool
    """Nobody will answer, so a checkpoint aborts."""

    @property
    def budgeted(self) -> Setup:
        """Return the setup with the token limit as the policy's run budget, so that the gateway enforces it."""
        policy = self.setup.policy
        caps = [cap for cap in (self.limits.tokens, policy.run_budget.tokens) if cap is not None]
        budget = policy.run_budget.model_copy(update={"tokens": min(caps, default=None)})
        return self.setup.model_copy(update={"policy": policy.having(run_budget=budget)})


def choose_harness(
    named: str | None, model: str | None, options: Options, apis: Collection[str], has_model: Callable[[str], bool]
) -> str:
    """Return the harness to use.

    `apis` are those of the providers that there are. `has_model` says whether a harness may call any model.
    """
    if named:
        harness = canonical(named)
    elif options.command:
        harness = "command"
    elif not model and not has_model("claude_code") and has_model("codex"):
        harness = "codex"
    else:
        is_anthropic = "anthropic" in apis and ("openai" not in apis or not model or model.startswith("claude"))
        harness = "claude_code" if is_anthropic else "codex"
    if harness not in ADAPTERS:
        raise BadInput(f"there is no harness {harness}; {documents.suggest(harness, list(ADAPTERS))}")
    if ADAPTERS[harness].needs_command != bool(options.command):
        raise BadInput(f"the {harness} harness {'takes no' if options.command else 'needs a'} --command")
    if ADAPTERS[harness].needs_model and not model:
        raise BadInput(f"the {harness} harness has no default, so give --model")
    if not apis and not options.command:
        raise BadInput("there is no model provider yet; add one with `appliance provider add`")
    return harness


def with_time_limit(policy: Policy, seconds: float | None) -> Policy:
    limits = policy.harness.limits
    if seconds is None or seconds >= limits.time:
        return policy
    return policy.having(
        harness=policy.harness.model_copy(update={"limits": limits.model_copy(update={"time": math.ceil(seconds)})})
    )
