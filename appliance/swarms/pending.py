"""What an agent has done so far in one turn. None of it counts until the turn ends, and then all of it at once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from appliance.ledger.reader import Row
from appliance.ledger.writer import Fact
from appliance.swarms import events, messages
from appliance.swarms.definition import Member, Message
from appliance.swarms.journal import Journal
from appliance.swarms.proposals import Proposal
from appliance.swarms.workspaces import Step
from appliance.turns.loop import Effects, Turn

COMMITTED = {"agent": events.AgentWorkspaceCommitted, "plugin": events.PluginWorkspaceCommitted}
RESTORED = {"agent": events.AgentWorkspaceRestored, "plugin": events.PluginWorkspaceRestored}


@dataclass
class PendingTurn:
    id: str
    member: Member
    inputs: Sequence[Row]
    bases: Mapping[str, str]
    """The workspaces that it may commit to, by `agent/ID` or `plugin/ID`, as they were when it began."""
    steps: dict[str, list[Step]] = field(default_factory=dict)
    roots: dict[str, str] = field(default_factory=dict)
    sent: list[Message] = field(default_factory=list)
    proposal: Proposal | None = None
    restored: Sequence[str] = ()
    problem: str | None = "its work was not handed over"
    """Why the turn's commits and messages are lost. An orderly end clears this."""
    has_counted: bool = False
    commands: Counter[str] = field(default_factory=Counter)
    """How often it has run each plugin command."""

    @property
    def actor(self) -> str:
        return f"agent/{self.member.id}"

    @property
    def origin(self) -> str:
        """Return the newest message from outside that this turn follows from."""
        return str(self.inputs[-1]["data"]["origin"])

    def effects(self, journal: Journal, turn: Turn, conversation: str | None) -> Effects:
        problem = self.problem or self._lost_race(journal)
        # The kernel may kill just the harness at a limit, and leave its wrapper the time to hand over.
        counts = self.has_counted = turn.consumes_mail and not problem and not turn.reached_limit
        if not turn.consumes_mail:
            outcome = "cancelled"
        elif problem:
            outcome = "failed"
        else:
            outcome = turn.outcome
        causes = [each["id"] for each in self.inputs]
        base = self.bases[self.actor]
        own = self.steps.get(self.actor)
        head = own[-1].commit if counts and own else base
        trajectory = {"harness": self.member.harness, "model": self.member.model, "sessionId": conversation}
        event = events.TurnRecorded(
            turn_id=self.id,
            agent_id=self.member.id,
            input_event_ids=causes,
            input_workspace_commit=base,
            workspace_commit=head,
            outcome=outcome,
            trajectory=trajectory | {"turnId": self.id} if conversation else None,
            failure=None if outcome == "completed" else turn.out_of_budget or turn.detail or problem,
            proposal_id=self.proposal.id if counts and self.proposal else None,
        )
        recorded = journal.fact(event, "agent/runtime", causes, name=self.id, ref=self.actor)
        if not counts:
            return Effects([recorded])
        sent = messages.sent(journal, self.actor, self.sent, cause=self.id, origin=self.origin)
        heads = journal.heads("agent") | {self.member.id: head}
        proposed = self.proposal.facts(journal, self.actor, heads, [self.id]) if self.proposal else []
        return Effects([*self._workspace_facts(journal, causes), recorded, *sent.facts, *proposed], sent.mail)

    def _lost_race(self, journal: Journal) -> str | None:
        for name, head in journal.heads("plugin").items():
            if f"plugin/{name}" in self.steps and self.bases[f"plugin/{name}"] != head:
                return f"another agent committed to the draft of {name} first"
        return None

    def _workspace_facts(self, journal: Journal, causes: Sequence[str]) -> list[Fact]:
        facts = []
        for path, head in self.bases.items():
            kind, name = path.split("/")
            about: dict[str, Any] = {f"{kind}_id": name, "turn_id": self.id}
            for step in self.steps.get(path, ()):
                head = step.commit
                committed = COMMITTED[kind](
                    **about, commit=head, parent_commit=step.parent, tree=step.tree, message=step.message
                )
                facts.append(journal.fact(committed, self.actor, causes, ref=f"{path}@{head}"))
            if path in self.restored:
                facts.append(journal.fact(RESTORED[kind](**about, commit=head), "workspace/runtime", causes))
        return facts
