"""A swarm as people see it."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer

from appliance.documents import Model
from appliance.gateway import calls
from appliance.ledger.events import Omitted
from appliance.ledger.revisions import ACTIVATED
from appliance.swarms import messages, testing
from appliance.swarms.definition import Camel, Definition
from appliance.swarms.events import CommitsKept, Limited, RevisionProposed
from appliance.swarms.journal import MAIN, Journal
from appliance.swarms.swarm import Swarm
from appliance.work.driver import Work

RECENT = 50
RECENT_FAILURES = 10


class SwarmHeading(Work):
    state: str  # type: ignore[assignment]
    """As for any work, or `unapproved` until it has a Revision."""
    name: str
    description: str
    revision: str | None
    created: str


class SwarmSummary(SwarmHeading):
    agents: int


class SwarmAgent(Model):
    id: str
    harness: str
    model: str
    head: str | None
    waiting: int
    """How many messages it has not read."""
    state: str
    reason: str


class SwarmPlugin(Model):
    id: str
    mode: str
    commit: str
    """The commit that is running."""
    draft: str
    """The commit that agents edit."""
    state: str
    reason: str
    view: str | None
    """The title of its view, if it has one."""
    secrets: list[str]
    """Their names."""


class ProposalSummary(Model):
    id: str
    author: str
    time: str
    base: str | None
    """The Revision that it would change."""


class ForkSummary(Model):
    """`usd` and `tokens` are the cost of one run of each test, so that Forks can be compared."""

    id: str
    status: str
    frontier: int
    time: str
    source: str
    tests: int
    tested: int
    passed: int
    score: float | None
    """The mean of its graded tests."""
    usd: float
    tokens: int


class LimitReached(Model):
    time: str
    scope: str
    limit: str
    reason: str


class KeptCommits(Model):
    """What a turn had committed before it failed."""

    time: str
    agent: str
    turn: str
    commits: dict[str, str]


class SwarmDetails(SwarmHeading):
    port: int | None
    definition: Annotated[Definition, PlainSerializer(lambda definition: definition.as_json())]
    agents: list[SwarmAgent]
    plugins: list[SwarmPlugin]
    proposals: list[ProposalSummary]
    forks: list[ForkSummary]
    limits: list[LimitReached]
    kept: list[KeptCommits]
    tokens: int
    usd: float


class RevisionSummary(Model):
    id: str
    parent: str | None
    fork: str
    source: str
    time: str
    approvers: list[str]
    shares_account: bool = Field(serialization_alias="sharesAccount")
    """Whether an approver signed from the supervisor's own account."""
    active: bool


class EventScope(Camel):
    kind: Literal["active", "fork"]
    fork_id: Omitted[str] = None


class SwarmEvent(Camel):
    """An event in Coral's envelope."""

    id: str
    seq: int
    type: str
    version: str = Field(alias="schema")
    actor: str
    scope: EventScope
    causation: list[str]
    swarm_revision: str | None
    recorded_at: str
    data: dict[str, Any]
    """Its fields depend on `type`."""


def _definition(swarm: Swarm) -> Definition:
    scope = swarm.main or next(iter(swarm.forks.values()), None)
    return scope.setup.definition if scope else Definition()


def heading(swarm: Swarm, work: Work) -> SwarmHeading:
    return SwarmHeading(
        **work.model_dump(exclude={"state"}),
        state="unapproved" if work.state == "running" and not swarm.main else work.state,
        name=swarm.name,
        description=swarm.journal.ledger.event(work.seq)["data"]["description"],
        revision=swarm.journal.row["revision"],
        created=work.started,
    )


def summary(swarm: Swarm, work: Work) -> SwarmSummary:
    return SwarmSummary(**dict(heading(swarm, work)), agents=len(_definition(swarm).agents))


def details(swarm: Swarm, work: Work) -> SwarmDetails:
    journal = swarm.journal
    forks = journal.ledger.rows("SELECT id FROM forks WHERE swarm = ? ORDER BY seq DESC LIMIT ?", journal.swarm, RECENT)
    spent = calls.spent(journal.ledger, journal.swarm)
    return SwarmDetails(
        **dict(heading(swarm, work)),
        port=swarm.hooks.port,
        definition=_definition(swarm),
        agents=_agents(swarm),
        plugins=_plugins(swarm),
        proposals=_proposals(journal),
        forks=[_fork(swarm, row["id"]) for row in reversed(list(forks))],
        limits=_limits(journal),
        kept=_kept_commits(journal),
        tokens=spent.tokens,
        usd=spent.usd,
    )


def _agents(swarm: Swarm) -> list[SwarmAgent]:
    heads = swarm.journal.heads("agent")
    states = swarm.main.states if swarm.main else {}
    resting = "idle" if swarm.running and swarm.main else "stopped"
    agents = []
    for member in _definition(swarm).agents:
        state, reason = states.get(member.id, (resting, ""))
        agents.append(
            SwarmAgent(
                id=member.id,
                harness=member.harness,
                model=member.model,
                head=heads.get(member.id),
                waiting=messages.waiting(swarm.journal, member.id),
                state=state,
                reason=reason,
            )
        )
    return agents


def _plugins(swarm: Swarm) -> list[SwarmPlugin]:
    if not swarm.main:
        return []
    drafts = swarm.journal.heads("plugin")
    return [
        SwarmPlugin(
            id=name,
            mode=plugin.binding.mode,
            commit=plugin.binding.commit,
            draft=drafts[name],
            state=plugin.state,
            reason=plugin.reason,
            view=plugin.view,
            secrets=sorted(swarm.resources.secrets.of(name)),
        )
        for name, plugin in swarm.main.plugins.items()
    ]


def _proposals(journal: Journal) -> list[ProposalSummary]:
    return [
        ProposalSummary(
            id=event["id"], author=event["actor"], time=event["recordedAt"], base=event["data"]["baseRevision"]
        )
        for event in journal.find(RevisionProposed.TYPE, limit=RECENT)
    ]


def _limits(journal: Journal) -> list[LimitReached]:
    return [
        LimitReached(time=event["recordedAt"], scope=event["scope"].get("forkId", MAIN), **event["data"])
        for event in journal.find(Limited.TYPE, limit=RECENT_FAILURES)
    ]


def _kept_commits(journal: Journal) -> list[KeptCommits]:
    return [
        KeptCommits(
            time=event["recordedAt"],
            agent=event["data"]["agentId"],
            turn=event["data"]["turnId"],
            commits=event["data"]["commits"],
        )
        for event in journal.find(CommitsKept.TYPE, limit=RECENT_FAILURES)
    ]


def _fork(swarm: Swarm, name: str) -> ForkSummary:
    made = swarm.journal.fork(name)
    tests = testing.evidence(swarm.of_fork(name), Definition.model_validate(made["definition"]).tests)
    scores = [each["score"] for each in tests if each["score"] is not None]
    return ForkSummary(
        id=made["id"],
        status=made["status"],
        frontier=made["frontier"],
        time=made["time"],
        source=made["sourceId"],
        tests=len(tests),
        tested=sum(each["runs"] > 0 for each in tests),
        passed=sum(bool(each["passed"]) for each in tests),
        score=sum(scores) / len(scores) if scores else None,
        usd=sum(each["usd"] or 0 for each in tests),
        tokens=sum(each["tokens"] or 0 for each in tests),
    )


def revisions(swarm: Swarm) -> list[RevisionSummary]:
    """Return a swarm's Revisions, oldest first."""
    active = swarm.journal.row["revision"]
    found = []
    for event in swarm.journal.find(ACTIVATED):
        statement = event["data"]["statement"]
        approvals = event["data"]["approvals"]
        found.append(
            RevisionSummary(
                id=event["id"],
                parent=statement["parent"],
                fork=statement["fork"],
                source=statement["sourceId"],
                time=event["recordedAt"],
                approvers=[each["name"] for each in approvals],
                shares_account=any(each["sharesAccount"] for each in approvals),
                active=event["id"] == active,
            )
        )
    return found


def events(swarm: Swarm, scope: str | None, after: int | None, limit: int) -> list[SwarmEvent]:
    """Return events, oldest first. `limit` takes the newest, unless `after` is given."""
    return [SwarmEvent(**event) for event in swarm.journal.find(scope=scope, after=after, limit=limit)]
