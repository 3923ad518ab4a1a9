"""One quiet agent, alone and then beside every kind of load that could stall, starve or fill the appliance."""

import json
import os
import shlex
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from appliance.cli.client import Client
from appliance.launch.queue import HOST_SHARE
from benchmarks.attempts import GRADER, Run, submit
from benchmarks.gateway import LOAD, provider
from benchmarks.timing import Figures, number, spread, timed, verdict
from tests.support.appliance import Appliance, eventually, write_files

ALONE_SECONDS = 20
BESIDE_SECONDS = 90
PAUSE_SECONDS = 2
"""Between one command of a load and its next."""
FINISHING_SECONDS = 300
"""For the commands that are still running when the measuring is over."""
LARGE_CALLS = "model bodies of 31 MiB, four at once"
CALLS = {"port": 4000, "key": "none", "size": 10_000, "count": 20}
NO_BUDGET = {"run_budget": {"usd": 1_000_000}}

DIFFS = """
    test -e f || { yes '' | head -c 10000000 > f; coral eval -m large; }
    while true; do timeout 2 coral show $(git rev-parse HEAD) --diff > /dev/null; done
"""
NOTES = """
    while true; do
        for n in $(seq 60); do head -c 256K /dev/urandom > /notes/$n.md; done
        coral notes list > /dev/null 2>&1; sleep 1
    done
"""
BODIES = """
import base64, os, urllib.request
from concurrent.futures import ThreadPoolExecutor
start = b'{"model": "gpt-5", "max_completion_tokens": 5, "messages": [{"role": "user", "content": "'
text = base64.b64encode(os.urandom(23 << 20))
def call(shift):
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", start + text[shift:] + b'"}]}')
    urllib.request.urlopen(request).read()
list(ThreadPoolExecutor(4).map(call, range(4)))
"""


def limited(appliance: Appliance, **harness: str) -> Path:
    """Small enough in memory that all the loads can run at once."""
    grading = {role: {"limits": {"memory": "256MiB"}} for role in ("grader", "candidate")}
    return appliance.policy(harness={"limits": {"memory": "512MiB", **harness}}, **grading, **NO_BUDGET)


def commands(appliance: Appliance) -> dict[str, tuple[list, set[int]]]:
    """What is run again and again, and the exit codes that it may have."""
    usual = "--policy", limited(appliance)
    small = "--policy", limited(appliance, disk="64MiB")
    roomy = "--policy", limited(appliance, memory="2GiB")  # Git holds a whole file in memory to check it out
    levels = ["&l0 [x, x, x, x, x, x, x, x, x]"] + [f"&l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 7)]
    aliases = write_files(appliance.task(), {"task.yaml": f"task: {{name: t}}\n? [{', '.join(levels)}]\n: 1\n"})
    models = appliance.task(policy={"harness": {"models": {"allow": [f"gpt-{n}" for n in range(6000)]}}})
    with ((repository := appliance.new_folder()) / "large").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(500))

    def ask(script: str, *options: object) -> list:
        return ["ask", *options, "--command", script, "go"]

    return {
        "the diff of a 20 MB text file": (ask("yes '' | head -c 20000000 > f; echo done", *usual), {0}),
        "aliases in a key of task.yaml": (["validate", aliases, *usual], {2}),
        "a policy of 6,000 models": (["validate", models, *usual], {0, 2}),
        "a 500 MB file in a repository": (ask("echo done", "--repo", repository, *roomy), {0}),
        LARGE_CALLS: (["exec", *usual, "--", "python3", "-c", BODIES], {0}),
        "fallocate past 64 MiB": (ask("fallocate -l 10G large; sleep 5", *small), {1}),
        "a deleted file past 64 MiB": (ask("exec 3> f; rm f; head -c 1G /dev/zero >&3; sleep 5", *small), {1}),
    }


@contextmanager
def repeating(appliance: Appliance, loads: dict[str, tuple[list, set[int]]]) -> Iterator[Counter[str]]:
    """Yields how often each has ended as it should."""
    done, over, running = Counter[str](), threading.Event(), dict[str, subprocess.Popen]()

    def repeat(name: str) -> None:
        words, codes = loads[name]
        while not over.wait(PAUSE_SECONDS):
            running[name] = appliance.spawn(*words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            running[name].communicate()
            done[name] += running[name].returncode in codes

    threads = [threading.Thread(target=repeat, args=(name,)) for name in loads]
    for thread in threads:
        thread.start()
    try:
        yield done
    finally:
        over.set()
        deadline = time.monotonic() + FINISHING_SECONDS
        while any(thread.is_alive() for thread in threads):
            for process in list(running.values()) if time.monotonic() > deadline else ():
                process.kill()
            time.sleep(0.1)


def start_lasting_loads(appliance: Appliance) -> str:
    """Returns the run of nine agents, who together ask for all the memory that the host can promise."""

    def start(script: str, policy: Path, agents: int = 1) -> str:
        task = appliance.scripted(script, stop=None, agents={"count": agents})
        return appliance.run(task, "--detach", "--policy", policy)

    start(DIFFS, limited(appliance))
    start(NOTES, limited(appliance, disk="32MiB"))
    ninth = (psutil.virtual_memory().total - HOST_SHARE) // 9 >> 20
    crowd = start("try $(date +%s); sleep 15", limited(appliance, memory=f"{ninth}MiB"), agents=9)
    script = write_files(appliance.new_folder(), {"wait.py": "result = checkpoint('Go on?')\n"}) / "wait.py"
    for _ in range(4):
        appliance.cli("workflow", "run", script, "--command", "cat", "--policy", limited(appliance), "--detach")
    eventually(lambda: len(appliance.events("question.asked")) == 4, 300)
    return crowd


@contextmanager
def asking_status(appliance: Appliance) -> Iterator[list[float]]:
    client, waits, over = Client(appliance.home), list[float](), threading.Event()

    def ask() -> None:
        while not over.wait(0.05):
            waits.append(timed(lambda: client.ask("GET", "status")))

    (thread := threading.Thread(target=ask)).start()
    try:
        yield waits
    finally:
        over.set()
        thread.join()


def work_quietly(quiet: Run, seconds: float) -> dict[str, list[float]]:
    calls, scores, end = list[float](), list[float](), time.monotonic() + seconds
    while time.monotonic() < end or len(scores) < 3:
        calls += json.loads(quiet.shell(shlex.join(["python3", "-c", LOAD, json.dumps(CALLS)])))["times"]
        scores.append(submit(quiet, pause=1))
    return {"calls": calls, "scores": scores}


def neighbours(appliance: Appliance) -> Figures:
    host = {"harness": {"models": {"allow": ["gpt-*"]}, "limits": {"memory": "1024GiB"}}, **NO_BUDGET}
    appliance.cli("policy", "apply", appliance.policy(**host))
    with provider(appliance):
        small = json.loads(limited(appliance).read_text())
        quiet, loads = Run(appliance, 1, body=GRADER, policy=small), commands(appliance)
        work_quietly(quiet, 0)
        alone = work_quietly(quiet, ALONE_SECONDS)
        crowd = start_lasting_loads(appliance)
        with repeating(appliance, loads) as finished:
            with asking_status(appliance) as waits:
                beside = work_quietly(quiet, BESIDE_SECONDS)
            halt = timed(lambda: appliance.cli("halt"))
            appliance.cli("release")

    slow = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    target = verdict("100 ms", slow < 0.1)
    yield f"GET /v1/status, {len(waits):,} times", f"{spread(waits)}; p99 {number(slow * 1000)} ms; {target}"
    yield "`appliance halt`", f"{halt:.2f} s; {verdict('1 s', halt < 1)}"
    for kind in ("calls", "scores"):
        ratio = statistics.median(beside[kind]) / statistics.median(alone[kind])
        figures = f"{spread(beside[kind])}; alone {spread(alone[kind])}; {number(ratio)}x"
        yield f"the quiet agent's {kind}", f"{figures}; {verdict('3x', ratio <= 3)}"
    peak = int(Path(f"/proc/{appliance.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    yield "the supervisor's peak memory", f"{peak:.0f} MB; {verdict('300 MB', peak < 300)}"
    finished["attempts of nine agents, graded"] = sum(each["score"] is not None for each in appliance.attempts(crowd))
    finished[LARGE_CALLS] = sum(each["actor"].startswith("exec-") for each in appliance.events("call.started"))
    for name in (*loads, "attempts of nine agents, graded"):  # a load that never ran would flatter the figures
        yield f"load: {name}", f"{finished[name]} times; {verdict('once', finished[name] > 0)}"
