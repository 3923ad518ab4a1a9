import sys
import tempfile
from pathlib import Path

from benchmarks import gateway, grading, host
from tests.support.appliance import Appliance

BENCHMARKS = {
    each.__name__: each
    for each in (host.launch, host.halt, host.ledger, grading.sealing, grading.attempts, gateway.calls, gateway.storage)
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder, Appliance(Path(folder)) as appliance:
        for label, figure in BENCHMARKS[name](appliance):
            print(f"{name:<9} {label:<58} {figure}", flush=True)
