"""What the views of runs show. Each answer is bounded, however long the run."""

from collections.abc import Sequence
from typing import TypeVar

from appliance.dashboard import audit
from appliance.documents import Model
from appliance.gateway import spend
from appliance.gateway.reports import Cost
from appliance.ledger.events import Omitted
from appliance.ledger.reader import Reader
from appliance.runs import lineage, queries
from appliance.runs.reports import AttemptHeading, RunAgent
from appliance.work import queries as work_queries

T = TypeVar("T")
MAX_DOTS = 500
MAX_STEPS = 1500
Point = tuple[str, str, str, float]
"""An attempt's id, agent, time and score."""


class RunHeading(Model):
    id: str
    task: str
    direction: str
    state: str
    started: str
    ended: str | None
    reason: str | None
    seq: int
    resumed: int
    purged: int


class ListedRun(RunHeading):
    """`run`, `calls` and `unpriced` are left out until it has made a model call."""

    attempts: int
    best: float | None
    usd: float = 0
    run: Omitted[str] = None
    calls: Omitted[float] = None
    unpriced: Omitted[float] = None


class AgentView(RunAgent, Cost):
    runtime: str
    model: str | None


class RunView(RunHeading):
    description: str
    detail: str
    seed: str
    agents: list[AgentView]
    totals: audit.Totals


class Scores(Model):
    """Each point is an attempt's id, agent, time and score."""

    records: dict[str, list[Point]]
    """By agent, the attempts that beat all of its earlier ones."""
    sample: list[Point]
    scored: int
    """How many points the sample was taken from."""


class LineageAttempt(AttemptHeading):
    leads_to_best: bool
    """Whether it is the best attempt, or one that the best was built on."""


def listing(ledger: Reader, limit: int) -> list[ListedRun]:
    """Return the latest runs, newest first."""
    costs = spend.by_work(ledger)
    listed = []
    for row in reversed(queries.runs(ledger)[-limit:]):
        if cost := costs.get(row["id"]):
            row |= dict(cost, run=row["id"])
        listed.append(ListedRun(**row))
    return listed


def summary(ledger: Reader, run: str) -> RunView:
    row = queries.run(ledger, run)
    plan = ledger.event(row["seq"])["data"] | ledger.event(row["resumed"])["data"]
    agents = []
    for agent in queries.agents(ledger, run):
        seat = plan["seats"][agent["agent"]]
        cost = spend.of_agent(ledger, run, agent["agent"])
        agents.append(AgentView(**agent, **dict(cost), runtime=seat["runtime"], model=seat["model"]))
    return RunView(
        **row,
        description=plan["task"]["config"]["task"]["description"],
        detail=work_queries.named(ledger, run)["detail"],
        seed=plan["seed"],
        agents=agents,
        totals=audit.totals(ledger, run),
    )


def thinned(items: Sequence[T], most: int) -> list[T]:
    """Return at most this many items, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[at * (len(items) - 1) // (most - 1)] for at in range(most)]


def scores(ledger: Reader, run: str) -> Scores:
    sign = 1 if queries.run(ledger, run)["direction"] == "maximize" else -1
    points = queries.scores(ledger, run)
    records: dict[str, list[Point]] = {}
    for point in points:
        _, agent, _, score = point
        steps = records.setdefault(agent, [])
        if not steps or sign * score > sign * steps[-1][-1]:
            steps.append(point)
    share = max(2, MAX_STEPS // max(len(records), 1))
    return Scores(
        records={agent: thinned(steps, share) for agent, steps in records.items()},
        sample=thinned(points, MAX_DOTS),
        scored=len(points),
    )


def family(ledger: Reader, run: str, limit: int, only_best: bool) -> list[LineageAttempt]:
    """Return a run's attempts, newest first, marking those that lead to the best."""
    best = [each["commit"] for each in queries.attempts(ledger, run, limit=1) if each["score"] is not None]
    line = {*best, *lineage.ancestors(queries.bases(ledger, run), best[0])} if best else set()
    found: list[LineageAttempt] = []
    for row in queries.headings(ledger, run):
        if row["commit"] in line or not only_best:
            found.append(LineageAttempt(**row, leads_to_best=row["commit"] in line))
        if len(found) >= limit:
            break
    return found
