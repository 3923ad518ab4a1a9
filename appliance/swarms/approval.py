"""The statement that approvers sign, their signatures, and the one transaction that makes a Fork Main."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from appliance import workers
from appliance.errors import Failure
from appliance.ids import new_id
from appliance.ledger import revisions
from appliance.ledger.reader import Row
from appliance.ledger.revisions import Quorum
from appliance.ledger.writer import Fact, Ledger
from appliance.swarms import events, messages, testing
from appliance.swarms.definition import Definition
from appliance.swarms.journal import Journal
from appliance.swarms.workspaces import Step, Workspaces

Reapplied = Mapping[str, tuple[str, Sequence[Step]]]
"""Each agent's head once the Fork is Main, and the commits made to get there."""


@dataclass(frozen=True)
class ApprovalState:
    """A Fork's statement at one moment, with its signatures and the quorum that it needs."""

    statement: Row
    approvals: Sequence[Row]
    """The signatures of exactly this statement, by those who are still approvers."""
    quorum: Quorum

    @classmethod
    def of(cls, fork: Journal, checkpoint: str | None = None) -> "ApprovalState":
        """Read a Fork's state. The first signature fixes the checkpoint, so that all sign the same bytes."""
        ledger = fork.ledger
        made = fork.fork(fork.scope)
        swarm = fork.row
        definition = Definition.model_validate(made["definition"])
        quorum = Quorum.of(ledger.database, fork.swarm)
        state = {
            "type": revisions.PREDICATE,
            "swarm": fork.swarm,
            "parent": swarm["revision"],
            "parentDigest": swarm["statement"],
            "fork": fork.scope,
            **{key: made[key] for key in ("sourceId", "frontier", "definition", "editsSince", "policy", "images")},
            "agentHeads": fork.heads("agent"),
            "pluginPins": {each.id: each.commit for each in definition.plugins},
            "tests": testing.evidence(fork, definition.tests),
        }
        approvals: list[Row] = []
        for event in fork.find(events.SignatureRecorded.TYPE, scope=fork.scope):
            note = event["data"]["checkpoint"]
            approval = event["data"]["approval"]
            try:
                revisions.check_checkpoint(ledger.database, note, made["frontier"])
                name = quorum.approver(approval["signature"], state | {"checkpoint": note})
            except ValueError:
                continue  # the Fork, Main, the approvers or the log's key have changed since
            if not approvals or note == checkpoint:
                checkpoint = note
                approvals.append(approval | {"name": name})
        return cls(state | {"checkpoint": checkpoint or ledger.checkpoint()}, approvals, quorum)

    @property
    def signed(self) -> list[str]:
        return sorted({each["name"] for each in self.approvals})

    @property
    def has_quorum(self) -> bool:
        return len(self.signed) >= self.quorum.needed


def check_open(fork: Journal, frontier: object) -> None:
    made = fork.fork(fork.scope)
    if made["status"] != "open":
        raise Failure(f"{fork.scope} has already been {made['status']}")
    if frontier is not None and frontier != made["frontier"]:
        raise Failure(
            f"{fork.scope}, or what it would replace, has moved on from event {frontier} to {made['frontier']}; "
            "inspect it again"
        )


def add_signature(fork: Journal, statement: Row, signature: str, signer: Row) -> ApprovalState:
    """Return the state with one more signature, which is not yet recorded. Raises: Failure."""
    check_open(fork, statement.get("frontier"))
    state = ApprovalState.of(fork, str(statement.get("checkpoint")))
    if changed := [key for key in {**statement, **state.statement} if statement.get(key) != state.statement.get(key)]:
        raise Failure(
            f"what was signed is not {fork.scope} as it stands: its {changed[0][:50]} differs; inspect it again"
        )
    try:
        revisions.check_checkpoint(fork.ledger.database, statement["checkpoint"], statement["frontier"])
        name = state.quorum.approver(signature, state.statement)
    except ValueError as error:
        raise Failure(f"the signature is refused: {error}") from None
    if name not in state.signed:
        return ApprovalState(
            state.statement, [*state.approvals, {"name": name, "signature": signature, **signer}], state.quorum
        )
    if not state.has_quorum:
        raise Failure(f"{name} has already signed this; it needs {state.quorum.needed} different approvers")
    return state


def signed(fork: Journal, state: ApprovalState, actor: str) -> Fact:
    checkpoint = state.statement["checkpoint"]
    event = events.SignatureRecorded(fork_id=fork.scope, checkpoint=checkpoint, approval=state.approvals[-1])
    return fork.fact(event, actor, [fork.scope])


def decided(
    fork: Journal,
    verdict: Literal["approved", "denied"],
    actor: str,
    reason: str | None = None,
    name: str | None = None,
) -> Fact:
    event = events.DecisionRecorded(
        verdict=verdict,
        fork_id=fork.scope,
        fork_frontier=fork.fork(fork.scope)["frontier"],
        reason=reason,
        bootstrap=fork.row["revision"] is None,
    )
    return fork.fact(event, actor, [fork.scope], name=name)


async def reapply(workspaces: Workspaces, statement: Row, current: Mapping[str, str]) -> Reapplied:
    """Raises: Failure, on a conflict. The commits that it makes are nobody's until an event names them."""
    result: dict[str, tuple[str, Sequence[Step]]] = {}
    for agent, head in statement["agentHeads"].items():
        try:
            since = statement["editsSince"].get(agent)
            result[agent] = await workers.run(workspaces.reapply, since, current.get(agent, head), head)
        except Failure as conflict:
            raise Failure(f"{agent}: {conflict}. Nothing was changed; deny this Fork, and make another") from None
    return result


def activation(ledger: Ledger, main: Journal, state: ApprovalState, heads: Reapplied, actor: str) -> list[Fact]:
    """Return the facts that activate a Revision. Append them together, with no await in between. Raises: Failure."""
    statement = state.statement
    if stranded := [name for name in main.heads("agent") if name not in heads and messages.waiting(main, name)]:
        raise Failure(f"{stranded[0]} would be removed, and has mail waiting; approve again once it has read that")
    revision: Row = {"id": revisions.name(statement), "statement": statement, "approvals": list(state.approvals)}
    drafts = main.heads("plugin")
    revision |= {
        "digest": revisions.digest(statement),
        "countersignature": revisions.attestation(revision).signature(ledger.key),
        "workspaceHeads": {agent: head for agent, (head, _) in heads.items()},
        "draftHeads": {name: drafts.get(name, pin) for name, pin in statement["pluginPins"].items()},
    }
    try:
        revisions.check(ledger.database, main.swarm, revision)
    except ValueError as error:
        raise Failure(f"this Revision would not verify: {error}") from None

    causes = [new_id("event")]
    facts = [decided(Journal(ledger, main.swarm, statement["fork"]), "approved", actor, name=causes[0])]
    for agent, (_, steps) in heads.items():
        for step in steps:
            reapplied = events.AgentWorkspaceReapplied(
                agent_id=agent, commit=step.commit, parent_commit=step.parent, source_commit=step.source
            )
            facts.append(main.fact(reapplied, "workspace/runtime", causes))
    activated = events.RevisionActivated.model_validate(revision)
    return [*facts, main.fact(activated, "swarm/runtime", causes, name=activated.id)]
