"""What grading in pods adds to an attempt, and what it costs the supervisor."""

import time
from datetime import datetime

import psutil

from benchmarks.timing import Figures, number, spread
from tests.kubernetes.cluster import Cluster
from tests.support.appliance import Appliance, eventually

ATTEMPTS = 12


def _attempts(appliance: Appliance, pause: float, **task) -> tuple[list[float], float]:
    """The seconds from each submission to its score, and the supervisor's CPU seconds for each. The first is left out."""
    script = f"for n in $(seq {ATTEMPTS + 1}); do try $n; sleep {pause}; done"
    run = appliance.run(appliance.scripted(script, ATTEMPTS + 1, **task), "--detach")
    eventually(lambda: appliance.events("attempt.graded", run=run), 300)
    supervisor = psutil.Process(appliance.pid)
    before = sum(supervisor.cpu_times()[:2])
    while not appliance.events("run.ended", run=run):
        time.sleep(0.5)
    spent = sum(supervisor.cpu_times()[:2]) - before
    assert [each["score"] for each in appliance.attempts(run)] == list(range(1, ATTEMPTS + 2))
    times = (
        [datetime.fromisoformat(each["time"]) for each in appliance.events(kind, run=run)]
        for kind in ("attempt.submitted", "attempt.graded")
    )
    return [(end - start).total_seconds() for start, end in zip(*times, strict=True)][1:], spent / ATTEMPTS


def kubernetes(appliance: Appliance) -> Figures:
    numpy = {"workspace": {"setup": ["pip install numpy"]}}
    with Cluster() as cluster:
        cluster.load(appliance.json("image", "build", "base")["id"])
        for engine, policy in (("Podman", {}), ("pods", {"kubernetes": cluster.settings | {"cpu_share": 0.05}})):
            appliance.cli("policy", "apply", appliance.policy(**{"runtime": "runc", **policy}))
            for label, pause, task in (
                ("4 s apart", 4, {}),
                ("back to back", 0, {}),
                ("back to back, with NumPy", 0, numpy),
            ):
                seconds, cpu = _attempts(appliance, pause, **task)
                yield f"{engine}, {label}", f"{spread(seconds)}; supervisor {number(cpu * 1000)} ms of CPU"
        appliance.cli("stop")
        appliance.start()
