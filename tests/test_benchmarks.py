"""The arithmetic behind the published figures."""

import subprocess
import sys

from benchmarks.timing import US, compare, interleave
from tests.support.appliance import ROOT


def test_sides_take_turns_and_each_goes_first_as_often():
    order = []
    samples = interleave({name: lambda name=name: order.append(name) or len(order) for name in "ab"}, 4)
    assert "".join(order) == "abbaabba"
    assert samples == {"a": [1, 4, 5, 8], "b": [2, 3, 6, 7]}


def test_a_ratio_says_how_many_times_better_we_are_and_whether_that_is_enough():
    samples = {US: [0.1, 0.1, 0.1], "peer": [0.2, 0.3, 0.4]}
    assert (
        compare(samples, "peer", 2) == "100 ms (100 to 100); peer 300 ms (220 to 380); 3x (2.2 to 3.8); target 2x: met"
    )
    assert compare(samples, "peer", 1, rate=True).endswith("0.333x (0.267 to 0.467); target 1x: MISSED")
    assert compare(samples, "absent", 2) == "100 ms (100 to 100)"


def test_every_benchmark_can_be_loaded_and_an_unknown_one_is_named():
    done = subprocess.run([sys.executable, "-m", "benchmarks", "nonesuch"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert "there is no benchmark nonesuch" in done.stderr
