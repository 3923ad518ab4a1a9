from hypothesis import given
from hypothesis import strategies as st

from appliance.runs import standing
from appliance.runs.standing import Standing
from appliance.tasks.config import Heartbeat, Stop

histories = st.lists(
    st.tuples(st.none() | st.integers(0, 6).map(float), st.sampled_from(["real", "real", "tune", "grader_error"])),
    max_size=40,
)


def firings(beat, history, direction="maximize", others=0):
    agent, fired = Standing(), []
    for number, (score, kind) in enumerate(history, 1):
        agent.add(score, kind, direction)
        fired += [number] * len(standing.due([beat], agent, number + others, kind == "real", direction))
    return fired


@given(histories, st.integers(1, 5), st.booleans(), st.integers(0, 9))
def test_an_interval_counts_every_class_of_attempt(history, every, is_global, others):
    beat = Heartbeat.model_validate({"name": "b", "every": every, "global": is_global})
    assert firings(beat, history, others=others) == [
        n for n in range(1, len(history) + 1) if (n + others * is_global) % every == 0
    ]


def test_a_plateau_fires_at_each_multiple_and_small_gains_do_not_end_it():
    beat = Heartbeat(name="b", every=2, trigger="plateau", options={"epsilon": 1})
    assert firings(beat, [(score, "real") for score in (1, 1.5, 2, None, 0, 2.1, 3, 3)]) == [3, 5, 8]


@given(histories, st.integers(1, 4))
def test_a_plateau_sees_only_real_attempts_and_is_the_same_in_a_mirror(history, every):
    beat, real = Heartbeat(name="b", every=every, trigger="plateau"), [each for each in history if each[1] == "real"]
    assert len(firings(beat, history)) == len(firings(beat, real))
    assert firings(beat, history) == firings(beat, [(score and -score, kind) for score, kind in history], "minimize")


@given(histories, st.integers(0, 6), st.integers(1, 20))
def test_the_threshold_is_inclusive_and_comes_first(history, threshold, most):
    agent, real = Standing(), [score for score, kind in history if kind == "real"]
    for score, kind in history:
        agent.add(score, kind, "minimize")
    reached = any(score is not None and score <= threshold for score in real)
    expected = "score_threshold" if reached else "max_real_attempts" if len(real) >= most else None
    assert (
        standing.stop_reason(Stop(score_threshold=threshold, max_real_attempts=most), [agent], "minimize") == expected
    )
