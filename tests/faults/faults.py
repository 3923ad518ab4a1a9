"""Ways to break an appliance. Each returns once the cause is gone, and touches only what the rig started.

One that finds nothing to strike raises `Missed`.
"""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

import psutil

from tests.support.disk import filled, top_up


class Missed(Exception):
    pass


def kill_the_supervisor(rig, rng):
    rig.crash()
    rig.start()


def kill_the_engine(rig, rng):
    [service] = [
        each for each in psutil.Process(rig.pid).children() if each.name() == "podman" and each.status() != "zombie"
    ]
    service.kill()


def kill_a_sandbox(rig, rng):
    """Whichever is running: a harness, grader, candidate, composer, plugin, script or spare."""
    while names := sorted(rig.containers()):
        inspect = ["podman", "inspect", "--format={{.State.Pid}}", rng.choice(names)]
        if pid := int(subprocess.run(inspect, capture_output=True, text=True).stdout.strip() or 0):
            with suppress(ProcessLookupError):
                return os.kill(pid, signal.SIGKILL)
    raise Missed


def hang_the_upstream(rig, rng):
    """The calls that it catches are never answered, so their callers must give up."""
    _spoil_calls(rig, rng, lambda: threading.Event().wait(600))


def cut_the_upstream(rig, rng):
    _spoil_calls(rig, rng, lambda: False)


def _spoil_calls(rig, rng, spoil):
    at, caught = rng.randrange(4), threading.Event()
    rig.model.before_event = lambda number: number != at or caught.set() or spoil()
    if caught.wait(6):
        time.sleep(rng.uniform(0, 1))
    rig.model.before_event = lambda number: True
    if not caught.is_set():
        raise Missed


def fill_the_disk(rig, rng):
    """Like a runaway log, it also takes whatever is freed meanwhile."""
    with filled(rig.disk):
        for _ in range(rng.randrange(2, 12)):
            time.sleep(0.25)
            top_up(rig.disk)


FAULTS = [kill_the_supervisor, kill_the_engine, kill_a_sandbox, hang_the_upstream, cut_the_upstream, fill_the_disk]
