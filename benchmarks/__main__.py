import argparse
import inspect
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks import attempts, dashboard, gateway, host, kubernetes, neighbours, sealing, skills, swarms, upkeep
from benchmarks.peers import Peers
from benchmarks.timing import MISSED
from tests.support.appliance import Appliance

CORE = [
    *(attempts.score, attempts.history, attempts.throughput, attempts.heartbeats),
    *(host.launch, gateway.calls, gateway.memory, gateway.storage, host.crowd, host.verify, sealing.sealing),
    neighbours.neighbours,
]
FEATURES = [swarms.swarms, skills.skills, skills.workflows, upkeep.upkeep, dashboard.views]
GROUPS = {"core": CORE, "features": FEATURES, "all": CORE + FEATURES}
CHOICES = GROUPS | {each.__name__: [each] for each in (*CORE, *FEATURES, kubernetes.kubernetes)}


def program(name: str) -> Path:
    if not (found := shutil.which(os.path.expanduser(name))):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(found).absolute()


def main() -> int:
    parser = argparse.ArgumentParser(
        "./run bench", description="Measure this machine. Exits with 1 if a target is missed."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CHOICES)}; by default, core")
    parser.add_argument("--coral", type=program, metavar="PROGRAM", help="CORAL's `coral`, to compare with")
    parser.add_argument("--no-litellm", action="store_true", help="do not install LiteLLM, or compare with it")
    options = parser.parse_args()
    if unknown := set(options.names) - CHOICES.keys():
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(CHOICES)}")

    peers, misses = Peers(options.coral, not options.no_litellm), 0
    machine = f"{os.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    print(f"{machine}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}. In brackets: the middle 80%.")
    for benchmark in (each for name in options.names or ["core"] for each in CHOICES[name]):
        print(f"\n{benchmark.__name__}", flush=True)
        wanted = {"peers": peers} if "peers" in inspect.signature(benchmark).parameters else {}
        with tempfile.TemporaryDirectory() as folder, Appliance(Path(folder)) as appliance:
            for label, figure in benchmark(appliance, **wanted):
                print(f"  {label:<64} {figure}", flush=True)
                misses += figure.endswith(MISSED)
    return min(misses, 1)


sys.exit(main())
