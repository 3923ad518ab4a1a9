"""A swarm's Definition, in Coral's format. Coral has no `options` on an agent and no `grader` on a test."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import rfc8785
from pydantic import AfterValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from appliance import documents
from appliance.documents import Document, Model
from appliance.launch.images import BASE
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import Adapter, Options

MAX_MESSAGE_BYTES = 128 << 10
MAX_MEMBERS = 64

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
Text = Annotated[str, Field(min_length=1, max_length=200)]


class Camel(Model):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


def _harness(name: str) -> str:
    if name.replace("-", "_") not in ADAPTERS:
        raise ValueError(documents.suggest(name, [known.replace("_", "-") for known in ADAPTERS]))
    return name


class Member(Camel):
    id: Name
    harness: Annotated[str, AfterValidator(_harness)]
    model: Text
    effort: Annotated[str, Field(pattern=r"^[a-z]{1,20}$")] | None = None
    turn_policy: Literal["single-event", "batch-events"]
    options: dict[Literal["command", "image", "api", "env"], Any] | None = None

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.id == "plugins" or self.id.startswith("fork-"):
            raise ValueError("an agent cannot be called `plugins` or `fork-...`")
        if not self.harness_options.command and self.adapter.needs_command:
            raise ValueError(f"the {self.harness} harness needs options.command")
        return self

    @property
    def adapter(self) -> type[Adapter]:
        return ADAPTERS[self.harness.replace("-", "_")]

    @property
    def harness_options(self) -> Options:
        return Options.model_validate({"effort": self.effort, **(self.options or {})})

    @property
    def image(self) -> str:
        return self.harness_options.image or self.adapter.image or BASE


class Route(Camel):
    sender: Name = Field(alias="from")
    to: Name


class Binding(Camel):
    id: Name
    command: Name
    commit: Commit
    exposed_to: tuple[Name, ...] = ()
    mode: Text
    """The plugin's mode. Only `live` has the envelope's network and the plugin's secrets."""


class Ingress(Camel):
    plugin: Name
    ingress_to: Name


class Message(Camel):
    """The data of a `communication.sent`. Keys of the sender's own are kept."""

    model_config = ConfigDict(extra="allow")

    sender: Text | None = Field(None, alias="from")
    to: tuple[str, ...] = ()
    content: tuple[dict[str, Any], ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        is_far_too_long = len(self.model_dump_json()) > 2 * MAX_MESSAGE_BYTES  # the exact test is slow
        if is_far_too_long or len(rfc8785.dumps(self.as_json())) > MAX_MESSAGE_BYTES:  # and refuses NaN
            raise ValueError(f"a message is at most {MAX_MESSAGE_BYTES >> 10} KiB")
        return self

    @classmethod
    def saying(cls, text: str, sender: str, agents: Iterable[str]) -> "Message":
        data = {"from": sender, "to": [f"agent/{name}" for name in agents], "content": [{"type": "text", "text": text}]}
        return Document(data, {(): "the message"}).validate(cls)

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(name.removeprefix("agent/") for name in self.to))


class Input(Camel):
    type: Literal["communication.sent"]
    version: str | None = Field(None, alias="schema")
    data: Message


class Expectation(Camel):
    event_type: Text


class Grader(Camel):
    task: Name
    """One of the Snapshot's `graders`."""
    agent: Name
    """Whose workspace it scores."""


class Test(Camel):
    id: Text
    input_events: tuple[Input, ...] = Field(min_length=1, max_length=100)
    expect: Expectation
    grader: Grader | None = None


class Definition(Camel):
    agents: tuple[Member, ...] = Field((), max_length=MAX_MEMBERS)
    routes: tuple[Route, ...] = ()
    plugin_ingress: tuple[Ingress, ...] = ()
    plugins: tuple[Binding, ...] = Field((), max_length=MAX_MEMBERS)
    tests: tuple[Test, ...] = ()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        unique = {
            "agent": [each.id for each in self.agents],
            "plugin": [each.id for each in self.plugins],
            "command": ["coral", *(each.command for each in self.plugins)],
            "ingress": [f"{each.plugin} -> {each.ingress_to}" for each in self.plugin_ingress],
            "test": [each.id for each in self.tests],
        }
        faults = [
            f"the {kind} {name} appears twice"
            for kind, names in unique.items()
            for name, count in Counter(names).items()
            if count > 1
        ]
        inputs = [each.data for test in self.tests for each in test.input_events]
        named = [
            *(("routes", "agent", end) for route in self.routes for end in (route.sender, route.to)),
            *(("plugins", "agent", name) for plugin in self.plugins for name in plugin.exposed_to),
            *(("pluginIngress", "agent", each.ingress_to) for each in self.plugin_ingress),
            *(("pluginIngress", "plugin", each.plugin) for each in self.plugin_ingress),
            *(("tests", "agent", name) for message in inputs for name in message.recipients),
            *(("tests", "agent", test.grader.agent) for test in self.tests if test.grader),
        ]
        faults += [f"`{key}` names the unknown {kind} {name}" for key, kind, name in named if name not in unique[kind]]
        faults += ["a test's input has no `to`" for message in inputs if not message.to]
        if faults:
            raise ValueError("; ".join(list(dict.fromkeys(faults))[:20]))
        rfc8785.dumps(self.as_json())  # or it could not be signed
        return self

    @property
    def members(self) -> dict[str, Member]:
        return {each.id: each for each in self.agents}

    @property
    def bindings(self) -> dict[str, Binding]:
        return {each.id: each for each in self.plugins}

    def sends_to(self, agent: str) -> list[str]:
        return [route.to for route in self.routes if route.sender == agent]

    def ingress_of(self, plugin: str) -> list[str]:
        return [each.ingress_to for each in self.plugin_ingress if each.plugin == plugin]

    def exposed_to(self, agent: str) -> list[Binding]:
        return [each for each in self.plugins if agent in each.exposed_to]
