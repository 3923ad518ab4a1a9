"""A proposal is a whole new Definition, frozen with the agents' heads. It changes nothing by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field

from appliance import documents
from appliance.documents import Document
from appliance.errors import BadInput
from appliance.ids import new_id
from appliance.ledger.writer import Fact
from appliance.swarms import plugins
from appliance.swarms.definition import Camel, Commit, Definition, Name
from appliance.swarms.events import AgentWorkspaceInitialized, PluginWorkspaceInitialized, RevisionProposed
from appliance.swarms.journal import Journal
from appliance.swarms.resources import Resources

Roots = Mapping[str, str]
"""The first commits of new workspaces, by `agent/ID` or `plugin/ID`."""


class Written(Camel):
    definition: Definition
    added_agent_heads: dict[Name, Commit] = Field(default_factory=dict)


def pin_plugins(definition: object, roots: Roots) -> None:
    """Fill in the commit of each plugin that came as a folder, which its author could not know."""
    listed = definition.get("plugins") if isinstance(definition, dict) else None
    if isinstance(listed, list):
        for plugin in listed:
            if isinstance(plugin, dict) and (root := roots.get(f"plugin/{plugin.get('id')}")):
                plugin["commit"] = root


def initialized(journal: Journal, roots: Roots, causes: Sequence[str] = ()) -> list[Fact]:
    facts = []
    for path, commit in roots.items():
        kind, name = path.split("/")
        event = (
            AgentWorkspaceInitialized(agent_id=name, commit=commit)
            if kind == "agent"
            else PluginWorkspaceInitialized(plugin_id=name, commit=commit)
        )
        facts.append(journal.fact(event, "workspace/runtime", causes, ref=f"{path}@{commit}"))
    return facts


async def check_runnable(resources: Resources, definition: Definition) -> None:
    """Check that the Definition's images, plugins and graders exist. Raises: BadInput."""
    images = resources.images.names()
    for member in definition.agents:
        if member.image not in images:
            raise BadInput(f"there is no image named {member.image}; {documents.suggest(member.image, images)}")
    for binding in definition.plugins:
        await plugins.language(resources.workspaces, binding)
    for test in definition.tests:
        if test.grader and not (resources.graders / test.grader.task).is_dir():
            raise BadInput(f"the test {test.id} names the grader {test.grader.task}, which the Snapshot did not bring")


@dataclass(frozen=True)
class Proposal:
    definition: Definition
    added: Mapping[str, str]
    roots: Roots
    id: str

    @classmethod
    async def read(cls, resources: Resources, main: Journal, document: Document, roots: Roots) -> "Proposal":
        """Raises: BadInput, in words that let its author correct it."""
        if "definition" not in document.data:
            document = Document({"definition": document.data}, document.places)
        pin_plugins(document.data["definition"], roots)
        written = document.validate(Written)
        definition = written.definition
        if not definition.tests or not definition.agents:
            raise BadInput("a proposal needs at least one agent and one test")

        added = written.added_agent_heads | {
            path.removeprefix("agent/"): commit for path, commit in roots.items() if path.startswith("agent/")
        }
        new = definition.members.keys() - main.heads("agent").keys()
        if missing := new - added.keys():
            raise BadInput(f"the new agent {min(missing)} needs a workspace: add --workspace {min(missing)}=FOLDER")
        pins = {f"agent/{name}": commit for name, commit in added.items() if name in new}
        pins |= {f"plugin/{each.id}": each.commit for each in definition.plugins}
        if unused := ({*roots, *(f"agent/{name}" for name in added)} - pins.keys()):
            raise BadInput(f"a workspace was given for {min(unused)}, which the Definition does not add")
        for path, commit in pins.items():
            if roots.get(path) != commit and not main.last(ref=f"{path}@{commit}", scope=main.scope):
                raise BadInput(f"the ledger has no commit {commit} of {path}; a draft counts from the turn after it")
        await check_runnable(resources, definition)
        return cls(definition, added, roots, new_id("proposal", 4))

    def facts(self, main: Journal, author: str, heads: Mapping[str, str], causes: Sequence[str] = ()) -> list[Fact]:
        heads = {**self.added, **heads}
        proposed = RevisionProposed(
            authored_by=author,
            base_revision=main.row["revision"],
            definition=self.definition.as_json(),
            agent_heads={name: heads[name] for name in self.definition.members},
        )
        return [*initialized(main, self.roots, causes), main.fact(proposed, author, causes, name=self.id)]
