from collections import Counter
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from appliance.runs import lineage, migration
from appliance.runs.agents import breaker_trips
from appliance.runs.migration import Resident
from appliance.tasks.config import Agents, Migration

ISLANDS = 3
rule_sets = st.builds(
    Migration,
    rank_window=st.integers(1, 4),
    min_evals=st.integers(1, 3),
    max_per_cycle=st.integers(1, 4),
    remigration_cooldown=st.integers(0, 5),
    dest_weighting=st.sampled_from(["score", "weakest", "uniform", "round_robin"]),
)
people = st.tuples(
    st.integers(0, ISLANDS - 1),
    st.lists(st.none() | st.integers(-5, 5).map(float), max_size=6),
    st.none() | st.integers(0, 8),
    st.sampled_from([False] * 5 + [True]),
)
populations = st.lists(people, max_size=9).map(
    lambda each: [Resident(f"a{n}", *person) for n, person in enumerate(each)]
)


@given(populations, rule_sets, st.integers(0, 9))
def test_only_an_islands_best_eligible_resident_moves_and_balance_never_worsens(residents, rules, cycle):
    moves = migration.choose(residents, ISLANDS, rules, cycle, Random(cycle))
    headcount = Counter({island: sum(each.island == island for each in residents) for island in range(ISLANDS)})
    assert len({move.source for move in moves}) == len(moves) <= rules.max_per_cycle
    assert migration.imbalance(headcount, moves) <= migration.imbalance(headcount, [])
    for move in moves:
        eligible = {
            each.agent: each
            for each in residents
            if each.island == move.source
            and len(each.scores) >= rules.min_evals
            and (each.moved_ago is None or each.moved_ago >= rules.remigration_cooldown)
        }
        recent = [
            score for each in eligible.values() for score in each.scores[-rules.rank_window :] if score is not None
        ]
        assert move.score == max(recent)
        assert not eligible[move.agent].paused
        assert move.destination in set(range(ISLANDS)) - {move.source}


def test_balanced_islands_swap_and_a_crowded_one_gives():
    def moves(*islands):
        residents = [Resident(f"a{n}", island, [float(n)]) for n, island in enumerate(islands)]
        return [(m.agent, m.destination) for m in migration.choose(residents, 2, Migration(min_evals=1), 0, Random(0))]

    assert moves(0, 0, 1, 1) == [("a1", 1), ("a3", 0)]
    assert moves(0, 0, 0, 1) == [("a2", 1)]


def test_each_destination_rule():
    residents = [Resident(f"a{island}", island, [best]) for island, best in enumerate([0.0, -7.0, 100.0])]

    def chosen(rule):
        return [
            migration.destination(0, residents, 3, Migration(dest_weighting=rule), n, Random(n)) for n in range(600)
        ]

    assert chosen("round_robin")[:4] == [1, 2, 1, 1]
    assert chosen("weakest").count(2) < 250 < chosen("uniform").count(2) < 350 < chosen("score").count(2)


@given(st.lists(st.integers(0, 99), min_size=1, max_size=12), st.integers(0, 99))
def test_descendants_are_those_with_it_among_their_ancestors(parents, pick):
    bases = {f"c{n + 1}": f"c{parent % (n + 1)}" for n, parent in enumerate(parents)}
    commit = f"c{pick % len(bases)}"
    assert lineage.descendants(bases, commit) == {each for each in bases if commit in lineage.ancestors(bases, each)}


def test_the_breaker_needs_a_burst_and_any_zero_turns_it_off():
    assert breaker_trips([0, 100, 110, 130], Agents())
    assert not breaker_trips([0, 20, 31], Agents())
    for setting in ("restart_burst_threshold", "restart_burst_window", "restart_pause_seconds"):
        assert not breaker_trips([0, 0, 0], Agents(**{setting: 0}))
