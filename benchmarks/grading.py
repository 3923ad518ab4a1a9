"""What sealing costs, and how long a score takes."""

import json
from datetime import datetime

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
SUBMIT = """
for n in $(seq %d); do
    sleep %s; echo "def value(): return $n" > solution.py
    start=$(date +%%s%%N); coral eval -m x > /dev/null || exit; echo $(( $(date +%%s%%N) - start ))
done
"""


def sealing(appliance: Appliance) -> Figures:
    found = appliance.grade(SEALING, CANDIDATE, workspace={"setup": ["uv pip install numpy"]})
    labels = ("a small call", "a 100 MB array, to the candidate", "a 100 MB array, from the candidate")
    yield from zip(labels, map(spread, json.loads(found["feedback"])), strict=True)


def attempts(appliance: Appliance) -> Figures:
    for count in (1, 5000):
        files = {f"seed/{n % 50}/{n}.txt": f"file {n}\n" * 20 for n in range(count - 1)}
        _, printed = appliance.first_turn(SUBMIT % (20, 0.5), files=files)
        yield f"coral eval, submit to score, {count} files", spread([int(line) / 1e9 for line in printed.split()])
    run = appliance.run(
        appliance.scripted(SUBMIT % (99, 0), stop=100, agents={"count": 4}, grader={"parallel": {"max_workers": 2}})
    )
    first, *_, last = (datetime.fromisoformat(event["time"]) for event in appliance.events("attempt.graded", run=run))
    yield "attempts a second, 4 agents", f"{99 / (last - first).total_seconds():.1f}"
