"""How an attempt ranks, which heartbeats it fires and whether it ends the run. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from appliance.tasks.config import Heartbeat, Stop

Direction = Literal["maximize", "minimize"]


@dataclass
class Standing:
    """One agent's graded attempts so far."""

    evaluations: int = 0
    """How many attempts were graded, of every budget class."""
    real: list[float | None] = field(default_factory=list)
    best: float | None = None

    def add(self, score: float | None, budget_class: str, direction: Direction) -> None:
        self.evaluations += 1
        if budget_class == "real":
            self.real.append(score)
            if score is not None and status(score, self.best, direction) == "improved":
                self.best = score


def tally(attempts: Iterable[Mapping[str, Any]], direction: Direction) -> defaultdict[str, Standing]:
    """Return each agent's standing, from rows of the attempts table in the order that they were graded."""
    standings: defaultdict[str, Standing] = defaultdict(Standing)
    for attempt in attempts:
        if attempt["status"] not in ("pending", "error", "cancelled"):
            budget_class = "archived" if attempt["archived"] else attempt["budget_class"]
            standings[attempt["agent"]].add(attempt["score"], budget_class, direction)
    return standings


def gain(score: float, over: float, direction: Direction) -> float:
    return score - over if direction == "maximize" else over - score


def status(score: float, best: float | None, direction: Direction) -> str:
    if best is None or gain(score, best, direction) > 0:
        return "improved"
    return "baseline" if score == best else "regressed"


def plateau(scores: Iterable[float | None], epsilon: float, direction: Direction) -> int:
    """Return how many attempts have passed since one beat the anchor by more than `epsilon`."""
    anchor = None
    streak = 0
    for score in scores:
        if score is not None and (anchor is None or gain(score, anchor, direction) > epsilon):
            anchor = score
            streak = 0
        else:
            streak += 1
    return streak


def due(
    heartbeats: Sequence[Heartbeat], agent: Standing, everyone: int, was_real: bool, direction: Direction
) -> list[Heartbeat]:
    """Return the heartbeats that an attempt fires, once it is counted in `agent` and in `everyone`'s evaluations."""

    def count(beat: Heartbeat) -> int:
        if beat.trigger == "plateau":
            return plateau(agent.real, beat.options.epsilon, direction) if was_real else 0
        return everyone if beat.is_global else agent.evaluations

    return [beat for beat in heartbeats if (number := count(beat)) > 0 and number % beat.every == 0]


def stop_reason(stop: Stop, standings: Iterable[Standing], direction: Direction) -> str | None:
    everyone = list(standings)
    bests = [each.best for each in everyone if each.best is not None]
    if stop.score_threshold is not None and any(gain(best, stop.score_threshold, direction) >= 0 for best in bests):
        return "score_threshold"
    if stop.max_real_attempts and sum(len(each.real) for each in everyone) >= stop.max_real_attempts:
        return "max_real_attempts"
    return None
