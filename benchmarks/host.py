"""Launching, halting and the ledger."""

import asyncio
import subprocess
import time
from contextlib import closing

import psutil

from appliance.cli.client import Client
from appliance.ledger.writer import Fact, Ledger
from benchmarks.timing import Figures, spread, timed
from tests.support.appliance import Appliance, eventually

HARDENED = [
    *("podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "run", "--rm", "--network=none", "--read-only"),
    *("--cap-drop=all", "--security-opt=no-new-privileges", "--user=1000", "--memory=2g", "--pids-limit=512"),
    *("--ulimit=nofile=4096", "--ulimit=nproc=4096"),
]


def launch(appliance: Appliance) -> Figures:
    image, client = appliance.json("image", "build", "base")["id"], Client(appliance.home)
    ways = {
        "podman run, hardened": lambda: subprocess.run([*HARDENED, image, "true"], check=True),
        "exec through the API, attested and recorded": lambda: client.job(
            "POST", "exec", body={"argv": ["true"]}, on_message=id
        ),
        "appliance exec": lambda: appliance.cli("exec", "true"),
        "appliance status": lambda: appliance.cli("status"),
        "appliance --help": lambda: appliance.cli("--help"),
    }
    rounds = [{label: timed(way) for label, way in ways.items()} for _ in range(20)]
    yield from ((label, spread([each[label] for each in rounds])) for label in ways)
    yield "the supervisor's memory", f"{psutil.Process(appliance.pid).memory_info().rss / 1e6:.0f} MB"


def halt(appliance: Appliance) -> Figures:
    small = {role: {"limits": {"memory": "64MiB"}} for role in ("harness", "grader", "candidate")}
    appliance.run(appliance.scripted("touch up; exec sleep 600", agents={"count": 50}, policy=small), "--detach")
    eventually(lambda: len(list(appliance.home.volumes.glob("*/work/up"))) == 50, 300)
    owners = {folder.stat().st_uid for folder in appliance.home.volumes.iterdir()}
    running = [each for each in psutil.process_iter(["uids"]) if each.info["uids"].real in owners]
    started = time.perf_counter()
    appliance.cli("halt")
    eventually(lambda: not any(each.is_running() for each in running))
    yield "appliance halt, until 50 sandboxes have no process", f"{time.perf_counter() - started:.2f} s"


def ledger(appliance: Appliance) -> Figures:
    run = appliance.run(appliance.scripted("try 1"))
    appliance.cli("stop")

    async def fill(first: int, last: int) -> None:
        with closing(Ledger(appliance.home.ledger, appliance.home.keys)) as log:
            for number in range(first, last):
                name = {"id": f"attempt-{number:012x}", "budget_class": "real"}
                submitted = name | {"agent": "agent-1", "commit": f"{number:040x}", "base": "", "title": "a title"}
                graded = name | {"status": "improved", "score": number % 997, "feedback": "", "separation": "sealed"}
                done = log.append(
                    Fact("attempt.submitted", "a", submitted, run), Fact("attempt.graded", "a", graded, run)
                )
                if number % 1000 == 999:
                    await done

    asyncio.run(fill(0, 10_000))
    yield "appliance attempts, all of 10,000", spread([timed(lambda: appliance.cli("attempts", run)) for _ in range(5)])
    asyncio.run(fill(10_000, 500_000))
    yield "appliance audit verify, 1,000,000 events", f"{timed(lambda: appliance.cli('audit', 'verify')):.1f} s"
