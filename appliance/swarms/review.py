"""A Fork as its approvers see it."""

from dataclasses import replace
from typing import Any

from appliance import workers
from appliance.documents import Model
from appliance.ledger.events import Omitted
from appliance.ledger.reader import Row
from appliance.ledger.revisions import ACTIVATED
from appliance.swarms import changes
from appliance.swarms.approval import ApprovalState
from appliance.swarms.definition import Camel, Definition
from appliance.swarms.resources import Setup
from appliance.swarms.swarm import Swarm
from appliance.swarms.workspaces import NOTHING


class Evidence(Camel):
    """A test's latest result. All but `id` and `runs` are None until it has been run."""

    id: str
    runs: int
    test_id: Omitted[str] = None
    event: str | None
    passed: bool | None
    detail: str | None
    score: float | None
    direction: str | None
    grader: dict[str, str] | None
    """The grader's task, separation and digests."""
    usd: float | None
    tokens: int | None


class ForkChange(Model):
    wider: bool
    """Whether it widens what the swarm can do or reach."""
    text: str


class ForkReview(Model):
    id: str
    status: str
    frontier: int
    source: str
    statement: dict[str, Any]
    """The document to sign, in RFC 8785 form, and to send back unchanged."""
    changes: list[ForkChange]
    tests: list[Evidence]
    signed: list[str]
    needed: int
    keys: list[str]
    """The public keys of those who may sign."""
    command: str
    diffs: dict[str, str]
    """By `agent/ID` or `plugin/ID`."""


async def of(swarm: Swarm, fork: str) -> ForkReview:
    """Return all that an approver needs. A Fork that was approved is shown against the Revision that it replaced."""
    journal = swarm.journal
    made = journal.fork(fork)
    state = _approval_state(swarm, fork, made["status"])
    statement = state.statement
    after = Setup.of(journal.ledger, statement)
    if parent := statement["parent"] and journal.last(ACTIVATED, name=statement["parent"]):
        before = Setup.of(journal.ledger, parent["data"]["statement"])
    else:
        before = replace(after, definition=Definition())
    return ForkReview(
        id=made["id"],
        status=made["status"],
        frontier=made["frontier"],
        source=made["sourceId"],
        statement=statement,
        changes=[ForkChange(**vars(each)) for each in changes.between(before, after, swarm.resources.secrets.of)],
        tests=[Evidence(**each) for each in statement["tests"]],
        signed=state.signed,
        needed=state.quorum.needed,
        keys=list(state.quorum.names),
        command=f"appliance swarm approve {swarm.name} {fork} --frontier {made['frontier']}",
        diffs=await _diffs(swarm, statement, before.definition),
    )


def _approval_state(swarm: Swarm, fork: str, status: str) -> ApprovalState:
    """Return a Fork's approvals as they stand, or as they were signed if the Fork has been approved."""
    state = ApprovalState.of(swarm.of_fork(fork))
    if status == "approved":
        for event in swarm.journal.find(ACTIVATED):
            if event["data"]["statement"]["fork"] == fork:
                return replace(state, statement=event["data"]["statement"], approvals=event["data"]["approvals"])
    return state


async def _diffs(swarm: Swarm, statement: Row, before: Definition) -> dict[str, str]:
    old = {f"agent/{name}": head for name, head in statement["editsSince"].items() if name in before.members}
    old |= {f"plugin/{each.id}": each.commit for each in before.plugins}
    new = {f"agent/{name}": head for name, head in statement["agentHeads"].items()}
    new |= {f"plugin/{name}": pin for name, pin in statement["pluginPins"].items()}
    return {
        name: await workers.run(swarm.resources.workspaces.patch, old.get(name, NOTHING), commit)
        for name, commit in new.items()
        if commit != old.get(name)
    }
