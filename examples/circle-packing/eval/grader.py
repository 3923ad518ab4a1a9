import json
import math
from itertools import combinations

from coral.grader import TaskGrader

SLACK = 1e-9


class Grader(TaskGrader):
    def evaluate(self):
        best = json.loads(self.read_eval("best_known.json"))
        answer = self.candidate.load("packing.py").pack()
        try:
            # One copy as plain numbers, so that what is checked is what is scored.
            circles = [(float(x), float(y), float(radius)) for x, y, radius in answer]
        except (TypeError, ValueError):
            return self.fail("pack() must return a list of (x, y, radius)")
        if len(circles) != best["circles"]:
            return self.fail(f"there are {len(circles)} circles, not {best['circles']}")
        # Each test is written so that NaN fails it.
        for number, (x, y, radius) in enumerate(circles):
            if not (radius >= 0 and all(radius - SLACK <= at <= 1 - radius + SLACK for at in (x, y))):
                return self.fail(f"circle {number} is not inside the square")
        for (first, a), (second, b) in combinations(enumerate(circles), 2):
            if not math.dist(a[:2], b[:2]) >= a[2] + b[2] - SLACK:
                return self.fail(f"circles {first} and {second} overlap")
        total = math.fsum(radius for _, _, radius in circles)
        return self.score(total / best["sum_of_radii"], f"the radii add up to {total:.2f}")
