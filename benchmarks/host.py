"""Launching, many sandboxes at once, and verifying the ledger."""

import asyncio
import subprocess
import time
from base64 import b64decode
from functools import partial

import psutil

from appliance.cli.client import Client
from benchmarks.history import add_attempts
from benchmarks.timing import US, Figures, compare, interleave, timed, verdict
from sandbox.engines.local import LocalEngine
from sandbox.sandboxes import Sandboxes
from sandbox.spec import Limits, Spec
from tests.support.appliance import COMMAND, Appliance, eventually

PODMAN = "podman run"
CLOCK = ["date", "+%s.%N"]
HARDENED = [
    *("podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "run", "--rm", "--network=none", "--read-only"),
    *("--cap-drop=all", "--security-opt=no-new-privileges", "--user=1000", "--memory=2g", "--pids-limit=512"),
    *("--ulimit=nofile=4096", "--ulimit=nproc=4096"),
]


def busy_seconds() -> float:
    """The processor time of the whole machine, since containers are no children of ours."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def engine_seconds(appliance: Appliance, count: int = 20) -> float:
    """The processor time to make and remove a container with its init, less this process's own."""
    spec = Spec(appliance.json("image", "build", "base")["id"], Limits(2, 1 << 30, 256, 1 << 30, 1000, 1000, 60))

    async def measure() -> float:
        engine = LocalEngine("podman", appliance.new_folder())
        await engine.open()
        sandboxes, start = Sandboxes(engine, appliance.new_folder()), busy_seconds() - time.process_time()
        for _ in range(count):
            await sandboxes.discard(await sandboxes.prepare(spec))
        spent = busy_seconds() - time.process_time() - start
        await engine.close()
        return spent / count

    return asyncio.run(measure())


def launch(appliance: Appliance) -> Figures:
    image, client = appliance.json("image", "build", "base")["id"], Client(appliance.home)

    def through_the_api() -> bytes:
        messages = []
        client.job("POST", "exec", body={"argv": CLOCK}, on_message=messages.append)
        return b"".join(b64decode(message.get("stdout", "")) for message in messages)

    def until_it_runs(way, pause: float = 0.3) -> float:
        time.sleep(pause)
        asked = time.time()
        return float(way()) - asked

    def with_no_spare() -> float:
        client.ask("DELETE", "exec", "spares")
        return until_it_runs(through_the_api)

    ways = {
        PODMAN: partial(until_it_runs, lambda: subprocess.check_output([*HARDENED, image, *CLOCK])),
        "through the API": partial(until_it_runs, through_the_api),
        "by `appliance exec`": partial(until_it_runs, lambda: appliance.cli("exec", *CLOCK).stdout),
        "through the API, with no spare ready": with_no_spare,
    }
    through_the_api()
    samples = interleave(ways, 12)
    for way, target in zip(list(ways)[1:], (5, None, None), strict=True):
        yield f"first instruction, {way}", compare({US: samples[way], PODMAN: samples[PODMAN]}, PODMAN, target)


def crowd(appliance: Appliance) -> Figures:
    """Fifty agents, each of which has an attempt graded while all are running."""
    count, free = 50, psutil.virtual_memory().available
    small = {role: {"limits": {"memory": "128MiB"}} for role in ("harness", "grader", "candidate")}
    script = "touch ~/up; until test -e ~/go; do sleep 1; done; try 1; exec sleep 600"
    graders = {"parallel": {"max_workers": 4}}
    task = appliance.scripted(script, stop=None, agents={"count": count}, policy=small, grader=graders)

    def start() -> None:
        appliance.run(task, "--detach")
        eventually(lambda: len(list(appliance.home.volumes.glob("*/agent/up"))) == count, 300)

    def grade() -> None:
        for home in appliance.home.volumes.glob("*/agent"):
            (home / "go").touch()
        eventually(lambda: appliance.ledger().value("SELECT count(*) FROM attempts WHERE score = 1") == count, 300)

    def halt() -> None:
        appliance.cli("halt")
        eventually(lambda: not any(each.is_running() for each in running))

    yield f"{count} agents, until each is running in its sandbox", f"{timed(start):.1f} s"
    yield "the host's memory for each", f"{(free - psutil.virtual_memory().available) / count / 1e6:.0f} MB"
    yield "all submit at once, until each has its score", f"{timed(grade):.1f} s"
    assert appliance.ledger().value("SELECT count(*) FROM sandboxes WHERE role = 'harness'") == count
    supervisor = psutil.Process(appliance.pid)
    yield (
        "the supervisor while they sleep",
        f"{supervisor.cpu_percent(3):.1f}% of a core, {supervisor.memory_info().rss / 1e6:.0f} MB",
    )
    owners = {folder.stat().st_uid for folder in appliance.home.volumes.iterdir()}
    running = [each for each in psutil.process_iter(["uids"]) if each.info["uids"].real in owners]
    yield "`appliance halt`, until none has a process", f"{timed(halt):.2f} s"


def verify(appliance: Appliance) -> Figures:
    def measure() -> tuple[float, float]:
        started = time.perf_counter()
        process, peak = psutil.Popen([*COMMAND, "audit", "verify"], env=appliance.env, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
        return time.perf_counter() - started, peak / 1e6

    run = appliance.run(appliance.scripted("try 1"))
    add_attempts(appliance, run, range(100_000))
    _, smaller = measure()
    add_attempts(appliance, run, range(100_000, 500_000))
    seconds, larger = measure()
    yield "`appliance audit verify`, 1,000,000 events", f"{seconds:.1f} s; {verdict('30 s', seconds < 30)}"
    flat = verdict("within 10%", larger < 1.1 * smaller)
    yield "its memory for 200,000 events, and for 1,000,000", f"{smaller:.0f} MB and {larger:.0f} MB; {flat}"
