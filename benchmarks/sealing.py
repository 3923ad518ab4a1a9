"""What it costs to call a candidate in another sandbox."""

import json

from benchmarks.timing import Figures, spread
from tests.support.appliance import Appliance

SEALING = """
import time, numpy
solution = self.candidate.load("solution.py")
def times(function, argument, count):
    stamps = [time.perf_counter()] + [(function(argument), time.perf_counter())[1] for _ in range(count)]
    return [after - before for before, after in zip(stamps, stamps[1:])]
array = numpy.random.default_rng().random(12_500_000)
solution.keep(array)
return self.score(1, feedback=json.dumps([times(solution.echo, 1, 500), times(solution.size, array, 5), times(solution.give, 0, 5)]))
"""
CANDIDATE = "kept = []\nkeep, size = kept.append, len\ndef echo(x): return x\ndef give(_): return kept[0]"


def sealing(appliance: Appliance) -> Figures:
    found = appliance.grade(
        SEALING, CANDIDATE, workspace={"setup": ["uv pip install numpy"]}, grader={"show_candidate_output": True}
    )
    labels = ("a small call", "a 100 MB array, to the candidate", "a 100 MB array, from the candidate")
    yield from zip(labels, map(spread, json.loads(found["feedback"])), strict=True)
