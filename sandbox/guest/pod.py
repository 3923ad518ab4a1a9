"""Init in a pod. A cluster may ignore NetworkPolicy and has no limit on a pod's processes, so init sees to both."""

from __future__ import annotations

import glob
import os
import resource
import socket
import sys
from contextlib import suppress
from typing import Any, NoReturn

from . import init, kernel

CGROUP_FILES = ("memory.max", "memory.swap.max", "cpu.max", "memory.*limit_in_bytes", "cpu.cfs_*_us")


def open_ways() -> list[str]:
    """Return the ways to a network that still work."""
    ways = ["io_uring"] if kernel.has_io_uring() else []
    for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM):
            ways.append(family.name)
    return ways


def describe() -> dict[str, Any]:
    processes, files = map(int, sys.argv[1:])
    for limit, value in (
        (resource.RLIMIT_NPROC, processes),
        (resource.RLIMIT_NOFILE, files),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (value if hard == resource.RLIM_INFINITY else min(value, hard),) * 2)
    report = kernel.describe()
    with suppress(OSError):  # the host sees that from `open_ways`, and refuses the launch
        kernel.restrict_system_calls([socket.AF_UNIX])

    cgroup = {}
    for path in (
        path
        for name in CGROUP_FILES
        for below in ("", "memory/", "cpu/")
        for path in glob.glob(f"{kernel.CGROUP}/{below}{name}")
    ):
        with open(path) as file:
            cgroup[os.path.basename(path)] = file.read()
    with open("/proc/meminfo") as file:
        memory = file.read()
    targets = [line.split()[4] for line in report["mountinfo"].splitlines()]
    closed = [path for path in targets if not os.path.isdir(path) and not os.access(path, os.W_OK)]
    return {
        **report,
        "cgroup": cgroup,
        "meminfo": memory,
        "closed_files": closed,
        "open_ways": open_ways(),
        "kernel": os.uname().version,
    }


def main() -> NoReturn:
    init.main(describe)
