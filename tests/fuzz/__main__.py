"""python -m tests.fuzz TARGET [--count N] [--seed N] [--guided]

Feeds a parser mutations of valid input, under a cap on memory and on the processor time of each input.
It stops at the first input that breaks the target's rules, and prints it.
"""

import argparse
import os
import random
import resource
import signal
import sys
import tempfile
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from tests.fuzz import TARGETS
from tests.fuzz.mutation import mutate

MEMORY_BYTES = 3 << 30
CPU_SECONDS = 5


class TooSlow(BaseException):
    pass


def interrupt(*_):
    raise TooSlow


def capped(check, data):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        check(data)
    except BaseException:
        print(f"This input broke it: {data!r}", file=sys.stderr)
        raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--guided", action="store_true", help="keep inputs that reach new code; needs atheris")
    options = parser.parse_args()

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves address space
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, interrupt)
    atheris = options.guided and import_module("atheris")
    with atheris.instrument_imports(include=["appliance", "graders"]) if atheris else nullcontext():
        target = import_module(f"tests.fuzz.{options.target}")
    with tempfile.TemporaryDirectory() as folder, target.checker(Path(folder)) as check:
        if atheris:
            (corpus := Path(folder, "corpus")).mkdir()
            for number, seed in enumerate(target.SEEDS):
                (corpus / str(number)).write_bytes(seed)
            atheris.Setup(
                [
                    sys.argv[0],
                    str(corpus),
                    f"-runs={options.count}",
                    f"-seed={options.seed}",
                    f"-artifact_prefix={folder}/",
                ],
                lambda data: capped(check, data),
                custom_mutator=lambda data, size, seed: mutate(random.Random(seed), data, target.SEEDS)[:size],
            )
            atheris.Fuzz()
        chance = random.Random(options.seed)
        for seed in target.SEEDS:
            capped(check, seed)
        for _ in range(options.count):
            capped(check, mutate(chance, chance.choice(target.SEEDS), target.SEEDS))


main()
