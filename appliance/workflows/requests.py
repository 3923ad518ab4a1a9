"""What may be asked for when an ask or a workflow starts or resumes."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from appliance.launch.controls import PolicyChoice
from appliance.skills.selection import Mode
from appliance.turns.harnesses.families import Api
from appliance.workflows.plan import MAX_PROMPT, Label, Limits, Prompt, Script


def _recordable(value: JsonValue) -> JsonValue:
    if len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) > MAX_PROMPT:
        raise ValueError("this is over 1 MiB")
    return value


Args = Annotated[JsonValue, AfterValidator(_recordable)]


class AgentOptions(PolicyChoice):
    mode: Mode = "researcher"
    harness: Label | None = None
    """By default `command` if there is one, and otherwise the one that suits the model and the providers."""
    model: Label | None = None
    command: Annotated[str, Field(min_length=1, max_length=100_000, pattern=r"^[^\x00]*$")] | None = None
    image: Label | None = None
    effort: Annotated[str, Field(pattern="^[a-z]{1,20}$")] | None = None
    api: Api | None = None
    repo: Path | None = None
    commit: Label | None = None


class AskRequest(AgentOptions):
    prompt: Prompt


class WorkflowRequest(AgentOptions):
    script: Script
    name: Label = "workflow"
    args: Args = None
    tiers: dict[Literal["small", "medium", "big"], Label] = {}
    limits: Limits = Field(default_factory=Limits)
    unattended: bool = False


class SetupChanges(PolicyChoice):
    """What is left out stays as it was."""

    model: Label | None = None


class AskResumption(SetupChanges):
    prompt: Prompt | None = None
    """With none, what was last asked is taken up again."""


class WorkflowResumption(SetupChanges):
    script: Script = "pass"
    args: Args = None
    limits: Limits = Field(default_factory=Limits)
    unattended: bool = False
