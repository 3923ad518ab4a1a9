"""Makes Forks: trial copies of a proposal, of a Revision, or of the Snapshot that a swarm begins with."""

from collections.abc import Mapping
from dataclasses import dataclass

from appliance import workers
from appliance.errors import NotFound
from appliance.ids import new_id
from appliance.launch.images import BASE, Say
from appliance.ledger.revisions import ACTIVATED
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.swarms import plugins
from appliance.swarms.definition import Definition
from appliance.swarms.events import ForkCreated, RevisionProposed
from appliance.swarms.journal import Journal
from appliance.swarms.resources import NODE, Resources, Setup


@dataclass(frozen=True)
class Source:
    kind: str
    id: str
    definition: Definition
    policy: Policy
    heads: Mapping[str, str]
    edits_since: Mapping[str, str]
    """What Main commits after these is reapplied when the Fork is approved. What came before gives way to it."""
    frontier: int
    """The last of Main's events that the Fork may see."""


def source(main: Journal, name: str | None, keep_edits: bool | None = None) -> Source:
    """Return what to fork: by default the newest proposal or Revision or, before there is any, the Snapshot."""
    active = main.last(ACTIVATED)
    kinds = (RevisionProposed.TYPE, ACTIVATED) if active or name else (ForkCreated.TYPE,)
    if not (found := [event for kind in kinds if (event := main.last(kind, name=name))]):
        raise NotFound(f"{main.swarm} has no proposal or Revision {name}; `appliance swarm show` lists them")
    event = max(found, key=lambda each: each["seq"])
    data = event["data"].get("statement", event["data"])
    setup = Setup.of(
        main.ledger, (active["data"]["statement"] if active else {}) | data
    )  # a proposal has Main's policy
    heads = data["agentHeads"]
    if not active:
        return Source("snapshot", data["sourceId"], setup.definition, setup.policy, heads, heads, 0)
    kind = "proposal" if event["type"] == RevisionProposed.TYPE else "revision"
    keeps = keep_edits
    if keeps is None:
        keeps = kind == "proposal" or event["id"] == active["id"]
    return Source(
        kind, event["id"], setup.definition, setup.policy, heads, heads if keeps else main.heads("agent"), event["seq"]
    )


async def created(resources: Resources, source: Source, actor: str, say: Say) -> tuple[str, list[Fact]]:
    """Return a new Fork's id, and the facts that make it. Images are built, and pinned, now."""
    definition = source.definition
    workspaces = resources.workspaces
    policy = source.policy
    languages = [await plugins.language(workspaces, each) for each in definition.plugins]
    needs_node = "mjs" in languages or await workers.run(workspaces.any_has, [*source.heads.values()], "context.ts")
    names = {BASE, *(member.image for member in definition.agents), *([NODE] if needs_node else [])}
    name = new_id("fork", 4)
    event = ForkCreated(
        fork_id=name,
        source_kind=source.kind,
        source_id=source.id,
        source_frontier=source.frontier,
        definition=definition.as_json(),
        agent_heads=dict(source.heads),
        edits_since=dict(source.edits_since),
        policy=policy.digest,
        images={image: await resources.images.resolve(image, say) for image in sorted(names)},
    )
    causes = [] if source.kind == "snapshot" else [source.id]
    fact = Journal(resources.ledger, resources.swarm, name).fact(event, actor, causes, name=name)
    return name, [*resources.controls.recording(policy), fact]
