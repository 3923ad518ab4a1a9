"""From `coral eval` to a score and a heartbeat. Both systems get the same task, and their agents the same commands."""

import itertools
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial

from benchmarks.history import add_attempts
from benchmarks.host import busy_seconds, engine_seconds
from benchmarks.peers import Peers, coral
from benchmarks.timing import US, Figures, compare, interleave, number, timed, verdict
from tests.support.appliance import COMMAND, Appliance, eventually

GRADER = """
from importlib import util
spec = util.spec_from_file_location("solution", os.path.join(self.codebase_path, "solution.py"))
spec.loader.exec_module(solution := util.module_from_spec(spec))
return float(solution.value())
"""
AGENT = """
cd; rm -f ask answer; mkfifo -m 666 answer ask; cd /work
while script=$(cat ~/ask); do sh -c "$script" > ~/answer 2>&1; done
"""
SUBMIT = 'echo "def value(): return %d" > solution.py; date +%%s.%%N; coral eval -m try %s; date +%%s.%%N'
values, chance = itertools.count(100_000), random.Random(1)


class Run:
    """A run whose agents do as they are told, from inside their sandboxes."""

    def __init__(self, appliance: Appliance, agents: int, **task: object) -> None:
        task = appliance.scripted(AGENT, stop=None, agents={"count": agents}, **task)
        self.id, self._volumes = appliance.run(task, "--detach"), appliance.home.volumes
        for agent in range(agents):
            self.shell("true", agent + 1)

    def shell(self, script: str, agent: int = 1) -> str:
        home = self._volumes / f"{self.id}.agent-{agent}" / "agent"
        eventually((home / "ask").exists)
        (home / "ask").write_text(script)
        return (home / "answer").read_text()


@contextmanager
def both(appliance: Appliance, peers: Peers, *, agents: int = 1, files: int = 1) -> Iterator[dict]:
    seed = {f"seed/{n % 50}/{n}.txt": f"file {n}\n" * 20 for n in range(files - 1)}
    task = {"body": GRADER, "files": seed, "grader": {"timeout": 10, "parallel": {"max_workers": agents}}}
    with ExitStack() as stack:
        runs = {US: Run(appliance, agents, **task)}
        stack.callback(appliance.cli, "runs", "stop", runs[US].id)
        if peers.coral:
            folder = appliance.task(agents={"count": agents}, **task)
            runs[coral.NAME] = stack.enter_context(coral.started(peers.coral, folder, agents))
        for run, agent in itertools.product(runs.values(), range(agents)):
            submit(run, agent + 1, pause=0)
        yield runs


def submit(run: Run | coral.Run, agent: int = 1, pause: float = 0.5) -> float:
    """Pauses vary, so as not to fall into step with anything that polls."""
    time.sleep(pause * chance.uniform(0.6, 1.6))
    start, *printed, end = run.shell(SUBMIT % (value := next(values), ""), agent).splitlines()
    # With several graders CORAL now and then reports a timeout at once. That counts in its favour, as a score.
    assert any(line == f"Score:    {value}.0" or line.startswith("CORAL Eval") for line in printed), printed
    return float(end) - float(start)


def latencies(runs: dict, rounds: int) -> dict[str, list[float]]:
    return interleave({name: partial(submit, run) for name, run in runs.items()}, rounds)


def score(appliance: Appliance, peers: Peers) -> Figures:
    for files, target in ((1, 4), (5000, 2)):
        with both(appliance, peers, files=files) as runs:
            yield f"submit to score, files: {files:,}", compare(latencies(runs, 12), coral.NAME, target)


def history(appliance: Appliance, peers: Peers) -> Figures:
    def commands(ours: list[str], theirs: list[str]) -> str:
        sides = {US: partial(subprocess.run, [*COMMAND, *ours], env=appliance.env, check=True, capture_output=True)}
        sides |= {name: partial(run.cli, "coral", *theirs) for name, run in runs.items() if name == coral.NAME}
        return compare(interleave({name: partial(timed, side) for name, side in sides.items()}, 8), coral.NAME, 1)

    with both(appliance, peers) as runs:
        yield "--help", commands(["--help"], ["--help"])
        yield "status", commands(["status"], ["status"])
        add_attempts(appliance, runs[US].id, range(10_000))
        next(appliance.home.volumes.glob("*/agent/ask")).unlink()
        appliance.start()
        if peers.coral:
            runs[coral.NAME].add_history(10_000)
        yield "leaderboard, the best 20 of 10,000", commands(["attempts", runs[US].id, "-n20"], ["log", "-n20"])
        yield "leaderboard, all 10,000", commands(["attempts", runs[US].id], ["log", "-n10000"])
        runs = runs | {"a new run": Run(appliance, 1, body=GRADER)}
        latencies(runs, 1)
        samples = latencies(runs, 10)
        yield "submit to score after 10,000 attempts", compare(samples, coral.NAME, 4)
        yield "the same, against ourselves", compare(samples, "a new run", 0.9)


def throughput(appliance: Appliance, peers: Peers) -> Figures:
    agents, each = 4, 7

    def burst(run: Run | coral.Run) -> tuple[float, float]:
        def work(agent: int) -> list[float]:
            return [submit(run, agent + 1, pause=0) for _ in range(each)]

        busy = busy_seconds()
        with ThreadPoolExecutor(agents) as threads:
            seconds = timed(lambda: list(threads.map(work, range(agents))))
        time.sleep(0.5)  # for the work that is done behind the answer
        return agents * each / seconds, (busy_seconds() - busy) / (agents * each)

    with both(appliance, peers, agents=agents) as runs:
        samples = interleave({name: partial(burst, run) for name, run in runs.items()}, 3)
    rates, costs = ({name: [pair[at] for pair in pairs] for name, pairs in samples.items()} for at in (0, 1))
    yield f"attempts a second, {agents} agents and {agents} graders", compare(rates, coral.NAME, 1, rate=True)
    yield "the machine's processor time for one", compare(costs, coral.NAME)
    engine = 2 * engine_seconds(appliance)
    share = engine / statistics.median(costs[US])
    yield "of which the engine's, to make and remove two containers", f"{number(engine * 1000)} ms, {share:.0%}"


def heartbeats(appliance: Appliance, peers: Peers) -> Figures:
    """By default every attempt fires one. An agent submits every few seconds."""
    rounds = 12

    def ours() -> float | None:
        time.sleep(chance.uniform(0.5, 2))
        after = appliance.ledger().value("SELECT max(seq) FROM events")
        runs[US].shell(SUBMIT % (next(values), "--no-wait"))
        query, deadline = "SELECT 1 FROM mail WHERE kind = 'heartbeat' AND seq > ?", time.time() + 10
        while not appliance.ledger().value(query, after):  # another process sees it once it is on the disk
            if time.time() > deadline:
                return None
            time.sleep(0.001)
        seen = time.time()
        [graded] = appliance.events("attempt.graded", after=after)
        return seen - datetime.fromisoformat(graded["time"]).timestamp()

    with both(appliance, peers) as runs:
        sides = {US: ours} | {name: partial(submit, run) for name, run in runs.items() if name != US}
        samples = {US: interleave(sides, rounds)[US]}
        if theirs := runs.get(coral.NAME):
            time.sleep(6)  # its manager looks every five seconds
            samples[coral.NAME] = [
                next((when - scored for when, text in theirs.prompts() if commit[:12] in text), None)
                for commit, scored in sorted(theirs.scored().items(), key=lambda item: item[1])[-rounds:]
            ]
    lost = {name: delays.count(None) for name, delays in samples.items()}
    delivered = {name: [delay for delay in delays if delay is not None] for name, delays in samples.items()}
    yield "score to heartbeat", compare(delivered, coral.NAME, 50)
    counts = "; ".join(f"{name} {count}" for name, count in lost.items()).removeprefix(f"{US} ")
    yield f"heartbeats lost, of {rounds}", f"{counts}; {verdict('0', not lost[US])}"
