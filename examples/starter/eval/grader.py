import math

from coral.grader import TaskGrader


class Grader(TaskGrader):
    def evaluate(self):
        # The code runs in another sandbox. It gets copies of the arguments, and only its answers come back.
        solution = self.candidate.load("solution.py")
        points = [step / 100 for step in range(-300, 301)]
        errors = [abs(float(solution.approximate(x)) - math.sin(x)) for x in points]
        if not all(map(math.isfinite, errors)):
            return self.fail("approximate() must return finite numbers")
        return self.score(max(errors), f"the error is largest at x = {points[errors.index(max(errors))]}")
