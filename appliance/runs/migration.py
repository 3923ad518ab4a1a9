"""Who moves between islands, and where to. Pure."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from random import Random

from appliance.tasks.config import Migration


@dataclass(frozen=True)
class Resident:
    agent: str
    island: int
    scores: Sequence[float | None]
    """The scores of its real attempts, with the sign turned where need be so that higher is better."""
    moved_ago: int | None = None
    """Real attempts in the run since it last migrated."""
    paused: bool = False

    def best(self, window: int = 0) -> float | None:
        return max((score for score in self.scores[-window:] if score is not None), default=None)


@dataclass(frozen=True)
class Move:
    agent: str
    source: int
    destination: int
    score: float


def choose(residents: Sequence[Resident], islands: int, rules: Migration, cycle: int, rng: Random) -> list[Move]:
    proposed = [
        Move(nominee.agent, island, destination(island, residents, islands, rules, cycle, rng), score)
        for island in range(islands)
        for score, nominee in nominate([each for each in residents if each.island == island], rules)
    ]
    headcount = Counter({island: sum(each.island == island for each in residents) for island in range(islands)})
    subsets = (
        subset for size in range(min(rules.max_per_cycle, len(proposed)) + 1) for subset in combinations(proposed, size)
    )
    # Staying put is among the choices, so the balance never gets worse.
    return list(
        min(subsets, key=lambda moves: (imbalance(headcount, moves), -len(moves), -sum(m.score for m in moves)))
    )


def nominate(residents: Sequence[Resident], rules: Migration) -> list[tuple[float, Resident]]:
    """Return the island's best, if it has one that may go. A paused one waits for a later cycle."""
    eligible = [
        (score, each)
        for each in residents
        if len(each.scores) >= rules.min_evals
        and (each.moved_ago is None or each.moved_ago >= rules.remigration_cooldown)
        and (score := each.best(rules.rank_window)) is not None
    ]
    top = max(eligible, key=lambda entry: entry[0], default=None)
    return [top] if top and not top[1].paused else []


def destination(
    source: int, residents: Sequence[Resident], islands: int, rules: Migration, cycle: int, rng: Random
) -> int:
    others = [island for island in range(islands) if island != source]
    if rules.dest_weighting == "round_robin":
        chosen = (source + cycle + 1) % islands
        return chosen if chosen != source else (source + 1) % islands
    if rules.dest_weighting == "uniform":
        return rng.choice(others)
    # By rank, so that neither the scale of the scores nor their sign matters.
    bests = [
        max(
            (best for each in residents if each.island == island and (best := each.best()) is not None),
            default=float("-inf"),
        )
        for island in others
    ]
    beats = operator.gt if rules.dest_weighting == "score" else operator.lt
    return rng.choices(others, [1 + sum(beats(own, other) for other in bests) for own in bests])[0]


def imbalance(headcount: Counter[int], moves: Sequence[Move]) -> int:
    after = headcount.copy()
    after.update(move.destination for move in moves)
    after.subtract(move.source for move in moves)
    return max(after.values()) - min(after.values())
