"""Works out what resuming a run would change, and whether it could then go on. Nothing here changes anything."""

from typing import NamedTuple

from appliance.errors import BadInput, NotFound
from appliance.ledger.reader import Reader
from appliance.runs import lineage, queries, standing
from appliance.runs.plan import Plan
from appliance.runs.view import MIN_PREFIX


class Rewind(NamedTuple):
    commit: str | None
    rewound: list[str]
    """The agents that move to the commit."""
    archived: list[str]
    """The attempts that are set aside."""


def choose(ledger: Reader, plan: Plan, name: str | None, agent: str | None) -> Rewind:
    """Return the rewind to the attempt or commit `name`, or an empty one. Raises: BadInput."""
    rewind = _to(ledger, plan, name, agent) if name else Rewind(None, [], [])
    direction = plan.task.config.grader.direction
    archived = set(rewind.archived)
    kept = (attempt for attempt in queries.attempts(ledger, plan.id) if attempt["id"] not in archived)
    if reason := standing.stop_reason(plan.stop, standing.tally(kept, direction).values(), direction):
        raise BadInput(f"{plan.id} has reached its {reason}; give a new one, as run.stop.{reason}=...")
    return rewind


def _to(ledger: Reader, plan: Plan, name: str, agent: str | None) -> Rewind:
    attempts = list(ledger.rows("SELECT * FROM attempts WHERE run = ? ORDER BY seq", plan.id))
    live = [each for each in attempts if not each["archived"]]
    commits = {plan.seed: plan.seed} | {each[key]: each["commit"] for each in live for key in ("id", "commit")}
    found = {commit for key, commit in commits.items() if key.startswith(name)}
    if not found and any(each[key].startswith(name) for each in attempts for key in ("id", "commit")):
        raise NotFound(f"{name} was archived by an earlier rewind of {plan.id}, so the run cannot go back to it")
    if len(found) != 1 or len(name) < MIN_PREFIX:
        raise NotFound(f"{name} is not one attempt of {plan.id}; `appliance attempts {plan.id}` lists them")
    [commit] = found
    later = lineage.descendants({each["commit"]: each["base"] for each in attempts}, commit)
    descended = [row["agent"] for row in queries.agents(ledger, plan.id) if row["head"] in (commit, *later)]
    rewound = [agent] if agent else descended
    if not rewound:
        raise BadInput(f"no agent's worktree descends from {name}; name one to move there with --agent")
    archived = [each["id"] for each in live if each["commit"] in later and agent in (None, each["agent"])]
    return Rewind(commit, rewound, archived)
