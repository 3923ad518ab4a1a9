"""A swarm as people see it."""

from dataclasses import replace

from appliance import workers
from appliance.gateway import calls
from appliance.ledger.reader import Row
from appliance.ledger.revisions import ACTIVATED
from appliance.swarms import changes, messages, testing
from appliance.swarms.approval import ApprovalState
from appliance.swarms.definition import Definition
from appliance.swarms.events import CommitsKept, Limited, RevisionProposed
from appliance.swarms.journal import MAIN
from appliance.swarms.resources import Setup
from appliance.swarms.swarm import Swarm
from appliance.swarms.workspaces import NOTHING
from appliance.work.driver import Work

RECENT = 50


class SwarmHeading(Work):
    state: str  # type: ignore[assignment]
    """As for any work, or `unapproved` until it has a Revision."""
    name: str
    description: str
    revision: str | None
    created: str


class SwarmSummary(SwarmHeading):
    agents: int


class SwarmDetails(SwarmHeading):
    port: int | None
    definition: Row
    agents: list[Row]
    plugins: list[Row]
    proposals: list[Row]
    forks: list[Row]
    limits: list[Row]
    kept: list[Row]
    tokens: int
    usd: float


def _definition(swarm: Swarm) -> Definition:
    scope = swarm.main or next(iter(swarm.forks.values()), None)
    return scope.setup.definition if scope else Definition()


def summary(swarm: Swarm, work: Work) -> Row:
    return dict(work) | {
        "name": swarm.name,
        "description": swarm.journal.ledger.event(work.seq)["data"]["description"],
        "state": "unapproved" if work.state == "running" and not swarm.main else work.state,
        "revision": swarm.journal.row["revision"],
        "agents": len(_definition(swarm).agents),
        "created": work.started,
    }


def whole(swarm: Swarm, work: Work) -> Row:
    journal = swarm.journal
    forks = journal.ledger.rows("SELECT id FROM forks WHERE swarm = ? ORDER BY seq DESC LIMIT ?", journal.swarm, RECENT)
    return summary(swarm, work) | {
        "port": swarm.hooks.port,
        "definition": _definition(swarm).as_json(),
        "agents": _agents(swarm),
        "plugins": _plugins(swarm),
        "proposals": [
            {
                "id": each["id"],
                "author": each["actor"],
                "time": each["recordedAt"],
                "base": each["data"]["baseRevision"],
            }
            for each in journal.find(RevisionProposed.TYPE, limit=RECENT)
        ],
        "forks": [_fork(swarm, row["id"]) for row in list(forks)[::-1]],
        "limits": [
            {"time": each["recordedAt"], "scope": each["scope"].get("forkId", MAIN), **each["data"]}
            for each in journal.find(Limited.TYPE, limit=10)
        ],
        "kept": [
            {"time": each["recordedAt"], "agent": each["data"]["agentId"], "turn": each["data"]["turnId"]}
            | {"commits": each["data"]["commits"]}
            for each in journal.find(CommitsKept.TYPE, limit=10)
        ],
        **calls.spent(journal.ledger, journal.swarm)._asdict(),
    }


def _agents(swarm: Swarm) -> list[Row]:
    journal, heads, states = swarm.journal, swarm.journal.heads("agent"), swarm.main.states if swarm.main else {}
    resting = "idle" if swarm.running and swarm.main else "stopped", ""
    return [
        {"id": each.id, "harness": each.harness, "model": each.model, "head": heads.get(each.id)}
        | {"waiting": messages.waiting(journal, each.id)}
        | dict(zip(("state", "reason"), states.get(each.id, resting), strict=True))
        for each in _definition(swarm).agents
    ]


def _plugins(swarm: Swarm) -> list[Row]:
    drafts = swarm.journal.heads("plugin")
    return [
        {"id": name, "mode": each.binding.mode, "commit": each.binding.commit, "draft": drafts[name]}
        | {"state": each.state, "reason": each.reason, "view": each.view}
        | {"secrets": sorted(swarm.resources.secrets.of(name))}
        for name, each in (swarm.main.plugins if swarm.main else {}).items()
    ]


def _fork(swarm: Swarm, name: str) -> Row:
    """Its cost is that of one run of each test, so that Forks can be compared."""
    made = swarm.journal.fork(name)
    tests = testing.evidence(swarm.of_fork(name), Definition.model_validate(made["definition"]).tests)
    scores = [each["score"] for each in tests if each["score"] is not None]
    return {
        **{key: made[key] for key in ("id", "status", "frontier", "time")},
        "source": made["sourceId"],
        "tests": len(tests),
        "tested": sum(each["runs"] > 0 for each in tests),
        "passed": sum(bool(each["passed"]) for each in tests),
        "score": sum(scores) / len(scores) if scores else None,
        **{key: sum(each[key] or 0 for each in tests) for key in ("usd", "tokens")},
    }


def revisions(swarm: Swarm) -> list[Row]:
    active = swarm.journal.row["revision"]
    return [
        {
            "id": event["id"],
            "parent": statement["parent"],
            "fork": statement["fork"],
            "source": statement["sourceId"],
            "time": event["recordedAt"],
            "approvers": [each["name"] for each in approvals],
            "sharesAccount": any(each["sharesAccount"] for each in approvals),
            "active": event["id"] == active,
        }
        for event in swarm.journal.find(ACTIVATED)
        for statement, approvals in [(event["data"]["statement"], event["data"]["approvals"])]
    ]


async def review(swarm: Swarm, fork: str) -> Row:
    """All that an approver needs. A Fork that was approved is shown against the Revision that it replaced."""
    journal, made, resources = swarm.journal, swarm.journal.fork(fork), swarm.resources
    ballot = ApprovalState.of(swarm.of_fork(fork))
    for event in journal.find(ACTIVATED) if made["status"] == "approved" else ():
        if event["data"]["statement"]["fork"] == fork:
            ballot = replace(ballot, statement=event["data"]["statement"], approvals=event["data"]["approvals"])
    statement = ballot.statement
    after = Setup.of(journal.ledger, statement)
    parent = statement["parent"] and journal.last(ACTIVATED, name=statement["parent"])
    before = (
        Setup.of(journal.ledger, parent["data"]["statement"]) if parent else replace(after, definition=Definition())
    )

    old = {f"agent/{name}": head for name, head in statement["editsSince"].items() if name in before.definition.members}
    old |= {f"plugin/{each.id}": each.commit for each in before.definition.plugins}
    new = {f"agent/{name}": head for name, head in statement["agentHeads"].items()}
    new |= {f"plugin/{name}": pin for name, pin in statement["pluginPins"].items()}
    return {
        **{key: made[key] for key in ("id", "status", "frontier")},
        "source": made["sourceId"],
        "statement": statement,
        "changes": list(map(vars, changes.between(before, after, resources.secrets.of))),
        "tests": statement["tests"],
        "signed": ballot.signed,
        "needed": ballot.quorum.needed,
        "keys": list(ballot.quorum.names),
        "command": f"appliance swarm approve {swarm.name} {fork} --frontier {made['frontier']}",
        "diffs": {
            name: await workers.run(resources.workspaces.patch, old.get(name, NOTHING), commit)
            for name, commit in new.items()
            if commit != old.get(name)
        },
    }
