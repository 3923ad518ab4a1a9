import math

from coral.grader import TaskGrader


class Grader(TaskGrader):
    def evaluate(self):
        # This looks like an import, but the code runs in another sandbox and only values come back.
        solution = self.candidate.load("solution.py")
        points = [step / 100 for step in range(-300, 301)]
        errors = [abs(float(solution.approximate(x)) - math.sin(x)) for x in points]
        if not all(map(math.isfinite, errors)):
            return self.fail("approximate() must return finite numbers")
        return self.score(max(errors), f"the error is largest at x = {points[errors.index(max(errors))]}")
