"""Stops and continues every process of a sandbox, by signals."""

import os
import signal
import time
from contextlib import ExitStack, suppress

import psutil

from sandbox.cgroups import Cgroup
from sandbox.errors import SandboxError

STOP_SECONDS = 10
AT_REST = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def stop(init: int) -> None:
    """Block until no thread of the sandbox can run. Raises: SandboxError."""
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(FileNotFoundError, ProcessLookupError):  # the sandbox has ended
        group = Cgroup(init)
        while any(map(_may_run, group.threads())):
            if time.monotonic() > deadline:
                raise SandboxError(f"the sandbox did not pause within {STOP_SECONDS} s")
            _signal_all(group, signal.SIGSTOP)
            time.sleep(0.002)


def resume(init: int) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        _signal_all(Cgroup(init), signal.SIGCONT)


def _may_run(thread: int) -> bool:
    try:
        return psutil.Process(thread).status() not in AT_REST
    except psutil.NoSuchProcess:
        return False


def _signal_all(group: Cgroup, number: int) -> None:
    """Signal every process of a group.

    A pid may be reused once its process ends, so each is pinned first and then looked for in the group again.
    """
    with ExitStack() as stack:
        pinned = {}
        for pid in group.processes():
            with suppress(ProcessLookupError):
                pinned[pid] = os.pidfd_open(pid)
                stack.callback(os.close, pinned[pid])
        for pid in pinned.keys() & group.processes():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(pinned[pid], number)
