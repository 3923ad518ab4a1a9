import random
import time

from coral.grader import TaskGrader

LARGEST = 2_000_000


class Grader(TaskGrader):
    def evaluate(self):
        # Both the compiler and the program run in the candidate's sandbox. The clock and the answers stay here.
        build = self.candidate.run(["cc", "-O2", "-o", "primes", "primes.c", "-lm"], reveal=True)
        if build.returncode:
            return self.fail(f"it does not compile:\n{build.stderr}")
        sieve = bytearray([0, 0]) + bytearray([1]) * (LARGEST - 2)
        for n in range(2, int(LARGEST**0.5) + 1):
            sieve[n * n :: n] = bytes(len(sieve[n * n :: n]))
        seconds = 0.0
        for limit in random.sample(range(LARGEST - 50_000, LARGEST), 5):
            started = time.perf_counter()
            done = self.candidate.run(["./primes"], input=f"{limit}\n")
            seconds += time.perf_counter() - started
            if done.stdout.split() != [str(sum(sieve[:limit]))]:
                return self.fail(f"the count below {limit} is wrong")
        return self.score(seconds)
