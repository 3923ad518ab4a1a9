"""Reads what a live sandbox really is from the host's kernel or, for a pod, from init's report."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import reduce
from mmap import PAGESIZE
from operator import or_
from pathlib import Path
from typing import Any

import psutil

from sandbox.attest import Observation, ObservedMount
from sandbox.cgroups import Cgroup, ReportedCgroup
from sandbox.netlink import NetworkView
from sandbox.spec import Limits

NAMESPACES = ("ipc", "mnt", "net", "pid", "uts")
CAPABILITY_SETS = ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")
GVISOR = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # the version that its kernel always gives
NOT_FROM_A_POD = ("volume", "self_reported", "dormant_links", "addresses", "security_label")
UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def observe(
    pid: int, cgroup: Cgroup, network: NetworkView, report: Mapping[str, Any], volume: str | None
) -> Observation:
    """Observe a local sandbox.

    `report` is init's own account, used only under gVisor, whose kernel ours cannot see into.
    """
    process = Path(f"/proc/{pid}")
    outside = parse_status((process / "status").read_text())
    own_kernel = (process / "cmdline").read_bytes().startswith(b"runsc-sandbox\0")
    links = network.live_links
    routes = network.routes
    if own_kernel:
        status = parse_status(report["status"])
        mountinfo = report["mountinfo"]
        no_new_privs = report["no_new_privs"]
        pids = report["process_limit"]
        links = list(dict.fromkeys([*links, *report["links"]]))
        routes = routes + parse_routes(report["route"])
        self_reported = ["uid", "capabilities", "no_new_privs", "mounts", "links", "routes", "pids"]
    else:
        status = outside
        mountinfo = (process / "mountinfo").read_text()
        no_new_privs = outside["NoNewPrivs"] == "1"
        pids = cgroup.pids()
        self_reported = []

    namespaces = ("mnt", "net") if own_kernel else NAMESPACES  # another kernel has its own processes and IPC
    uids = {int(uid) for uid in status["Uid"].split()}
    return Observation(
        runtime="runsc" if own_kernel else "runc",
        uid=min(uids) if own_kernel else inner_uid(min(uids), (process / "uid_map").read_text()),
        capabilities=_capabilities(status),
        no_new_privs=no_new_privs,
        seccomp=outside["Seccomp"] == "2",
        shared_namespaces=[
            name for name in namespaces if os.readlink(process / "ns" / name) == os.readlink(f"/proc/self/ns/{name}")
        ],
        mounts=parse_mounts(mountinfo),
        links=links,
        routes=routes,
        cpus=cgroup.cpus(),
        memory=cgroup.memory(),
        swap=cgroup.swap() if psutil.swap_memory().total else 0,
        pids=pids,
        volume=volume,
        self_reported=self_reported,
        dormant_links=network.dormant_links,
        addresses=network.addresses,
        security_label=_security_label(process),
    )


def has_only_loopback(pid: int) -> bool:
    """Return whether loopback is the only link, in which case no address or route can lead anywhere."""
    return parse_links(Path(f"/proc/{pid}/net/dev").read_text()) == ["lo"]


def _security_label(process: Path) -> str | None:
    with suppress(OSError):  # the kernel has no security module that labels processes
        return (process / "attr/current").read_text().strip("\0\n")
    return None


def reported(report: Mapping[str, Any], limits: Limits, shared: list[str], pod: dict[str, Any]) -> Observation:
    """Observe a pod, from init's report.

    gVisor shows it no cgroup, so there we take the cluster's word for `limits`.
    """
    status = parse_status(report["status"])
    cgroup = ReportedCgroup(report["cgroup"])
    own_kernel = report["kernel"] == GVISOR
    mounts = parse_mounts(report["mountinfo"])
    has_swap = parse_status(report["meminfo"])["SwapTotal"] != "0 kB"
    return Observation(
        runtime="runsc" if own_kernel else "runc",
        uid=min(map(int, status["Uid"].split())),
        capabilities=_capabilities(status),
        no_new_privs=report["no_new_privs"],
        seccomp=own_kernel or status["Seccomp"] == "2",
        shared_namespaces=shared,
        mounts=mounts
        | {path: replace(mounts[path], writable=False) for path in report["closed_files"] if path in mounts},
        links=report["links"],
        routes=parse_routes(report["route"]),
        cpus=limits.cpus if own_kernel else cgroup.cpus(),
        memory=limits.memory // PAGESIZE * PAGESIZE if own_kernel else cgroup.memory(),
        swap=cgroup.swap() if has_swap else 0,
        pids=report["process_limit"],
        volume=None,
        self_reported=[each.name for each in fields(Observation) if each.name not in NOT_FROM_A_POD],
        pod=pod | {"open_ways": report["open_ways"]},
    )


def _capabilities(status: Mapping[str, str]) -> int:
    return reduce(or_, (int(status.get(name, "0"), 16) for name in CAPABILITY_SETS))


def parse_links(table: str) -> list[str]:
    return [line.split(":")[0].strip() for line in table.splitlines()[2:]]


def parse_routes(table: str) -> list[str]:
    """Return the routes that lead anywhere but loopback."""
    rows = [line.split() for line in table.splitlines()[1:]]
    return [f"{row[1]} via {row[0]}" for row in rows if row and row[0] != "lo"]


def parse_status(text: str) -> dict[str, str]:
    return {name: value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}


def inner_uid(uid: int, uid_map: str) -> int:
    """Return what the sandbox calls the host's `uid`."""
    ranges = [[int(word) for word in line.split()] for line in uid_map.splitlines()]
    return next(inner + uid - outer for inner, outer, count in ranges if outer <= uid < outer + count)


def parse_mounts(mountinfo: str) -> dict[str, ObservedMount]:
    mounts = {}
    for line in mountinfo.splitlines():
        fields, _, filesystem = line.partition(" - ")
        _, _, _, _, target, options, *_ = fields.split(" ")
        target = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), target)
        caps = {
            name: int(number) * UNITS[unit]
            for name, number, unit in re.findall(r"\b(size|nr_inodes)=(\d+)([kmg]?)", filesystem)
        }
        writable = "rw" in options.split(",")
        mounts[target] = ObservedMount(filesystem.split()[0], writable, caps.get("size"), caps.get("nr_inodes"))
    return mounts
