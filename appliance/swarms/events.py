"""Events of swarms. Those of the journal have Coral's names for their fields."""

from typing import Any, Literal

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from appliance.caller import DoorEvent, Refusal
from appliance.documents import Model
from appliance.ledger import revisions
from appliance.ledger.events import Event, Omitted
from appliance.policy.host import Approver
from appliance.work.events import Ended

Json = dict[str, Any]


class SwarmCreated(Event):
    TYPE = "swarm.created"
    TEXTS = ("description",)
    id: str
    description: str
    owner: Approver


class SwarmStopped(Ended):
    TYPE = "swarm.stopped"
    VERSION = 2


class SwarmResumed(Event):
    TYPE = "swarm.resumed"
    id: str


class SwarmListening(Event):
    TYPE = "swarm.listening"
    id: str
    port: int | None


class ApprovalRefused(Event):
    TYPE = "approval.refused"
    fork: str
    reason: str


class SecretChanged(Event):
    TYPE = "plugin.secret.changed"
    VERSION = 2
    id: str
    plugin: str
    name: str
    removed: bool


class PluginEnded(Event):
    """A plugin's sandbox ended. The event's blob is its `log`."""

    TYPE = "plugin.ended"
    id: str
    reason: str


class CommandResult(Model):
    code: int
    stdout: str
    stderr: str


class PluginCalled(DoorEvent):
    TYPE = "plugin.called"
    VERSION = 2
    TEXTS = ("arguments", "stdin", "key")
    id: str
    plugin: str
    arguments: list[str]
    stdin: str
    """The start of the command's input."""
    key: str
    """A digest of the whole command with its input."""


class PluginAnswered(DoorEvent):
    TYPE = "plugin.answered"
    TEXTS = ("result.stdout", "result.stderr")
    id: str
    result: CommandResult


class RequestRefused(Refusal):
    """A base. The reason may quote what was asked."""

    TEXTS = ("reason",)


class IngressRefused(RequestRefused):
    TYPE = "ingress.refused"


class CommitsRefused(RequestRefused):
    TYPE = "commits.refused"


class MessageRefused(RequestRefused):
    TYPE = "message.refused"


class ProposalRefused(RequestRefused):
    TYPE = "proposal.refused"


class CommandRefused(RequestRefused):
    TYPE = "command.refused"


class JournalEvent(Event):
    """A base. `Journal.fact` fills in these fields."""

    model_config = ConfigDict(alias_generator=to_camel)

    id: str = ""
    scope: str = ""
    causation: list[str] = []
    swarm_revision: str | None = None
    ref: str | None = None
    """A key by which `Journal.find` can look the event up."""
    concerns: list[str] = []
    """The agents that it is by, to or about."""


class MessageSent(JournalEvent):
    """A message to agents. A plugin may add fields of its own."""

    model_config = ConfigDict(extra="allow")

    TYPE = "communication.sent"
    TEXTS = ("content",)
    sender: str = Field(serialization_alias="from")
    to: list[str]
    content: list[Json]
    origin: str
    """The message from outside that began its exchange."""

    def text_paths(self) -> tuple[str, ...]:
        return (*self.TEXTS, *(self.model_extra or ()))


class TurnRecorded(JournalEvent):
    TYPE = "agent.turn.recorded"
    TEXTS = ("failure",)
    turn_id: str
    agent_id: str
    input_event_ids: list[str]
    input_workspace_commit: str
    workspace_commit: str
    outcome: str
    trajectory: Json | None
    failure: str | None
    proposal_id: str | None


class WorkspaceEvent(JournalEvent):
    """A base. It is about the workspace of an agent, or the draft of a plugin."""

    agent_id: Omitted[str] = None
    plugin_id: Omitted[str] = None
    commit: str


class AgentWorkspaceInitialized(WorkspaceEvent):
    TYPE = "agent.workspace.initialized"


class PluginWorkspaceInitialized(WorkspaceEvent):
    TYPE = "plugin.workspace.initialized"


class AgentWorkspaceCommitted(WorkspaceEvent):
    TYPE = "agent.workspace.committed"
    TEXTS = ("message",)
    turn_id: str
    parent_commit: str
    tree: str
    message: str


class PluginWorkspaceCommitted(AgentWorkspaceCommitted):
    TYPE = "plugin.workspace.committed"


class AgentWorkspaceRestored(WorkspaceEvent):
    """What the turn left uncommitted was discarded."""

    TYPE = "agent.workspace.restored"
    turn_id: str


class PluginWorkspaceRestored(AgentWorkspaceRestored):
    TYPE = "plugin.workspace.restored"


class AgentWorkspaceReapplied(WorkspaceEvent):
    TYPE = "agent.workspace.reapplied"
    parent_commit: str
    source_commit: str | None


class CommitsKept(JournalEvent):
    """A turn did not count, and what it had committed is kept apart."""

    TYPE = "swarm.commits.kept"
    agent_id: str
    turn_id: str
    commits: dict[str, str]
    """The kept commit of each `agent/ID` or `plugin/ID`."""
    message: str
    """How to get them back."""


class Limited(JournalEvent):
    TYPE = "swarm.limited"
    limit: str
    reason: str


class RevisionProposed(JournalEvent):
    TYPE = "swarm.revision.proposed"
    authored_by: str
    base_revision: str | None
    definition: Json
    agent_heads: dict[str, str]


class ForkCreated(JournalEvent):
    TYPE = "swarm.fork.created"
    fork_id: str
    source_kind: str
    source_id: str
    source_frontier: int
    definition: Json
    agent_heads: dict[str, str]
    edits_since: dict[str, str]
    policy: str
    images: dict[str, str]


class TestRecorded(JournalEvent):
    TYPE = "swarm.test.recorded"
    TEXTS = ("detail",)
    test_id: str
    passed: bool
    detail: str | None
    usd: float
    tokens: int
    score: Omitted[float] = None
    direction: Omitted[str] = None
    grader: Omitted[dict[str, str]] = None


class SignatureRecorded(JournalEvent):
    TYPE = "swarm.signature.recorded"
    fork_id: str
    checkpoint: str
    approval: Json


class DecisionRecorded(JournalEvent):
    TYPE = "swarm.decision.recorded"
    TEXTS = ("reason",)
    verdict: Literal["approved", "denied"]
    fork_id: str
    fork_frontier: int
    reason: str | None
    bootstrap: bool


class RevisionActivated(JournalEvent):
    """A Fork became Main. Every field is in the signed line, as a verifier needs them to check the approvals."""

    TYPE = revisions.ACTIVATED
    VERSION = 2
    statement: Json
    approvals: list[Json]
    digest: str
    countersignature: str
    workspace_heads: dict[str, str]
    draft_heads: dict[str, str]
