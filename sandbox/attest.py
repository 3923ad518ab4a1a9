"""Compares a live sandbox with its specification. Nothing here touches the system."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from sandbox.spec import GUEST, INPUTS, SCRATCH, SOCKETS, TERMINATION_LOG, Runtime, Spec

LIMITS_REMEDY = (
    "the engine ignored a resource limit. Run the appliance as root, or use cgroup v2 and delegate "
    "the cpu, memory and pids controllers to this user"
)
ENGINE_REMEDY = "check the engine's configuration and the image for defaults that widen every container"
NETWORK_REMEDY = "find what adds links to new network namespaces, such as an engine's plugin or hook, and turn it off"

OWN_MOUNTS = ("/", INPUTS, SOCKETS, GUEST, "/etc/hosts")
ENGINE_FILES = ("/etc/hostname", "/etc/resolv.conf", "/run/.containerenv")
KERNEL_TREES = ("proc", "sys", "dev")
KERNEL_FILESYSTEMS = ("proc", "sysfs", "tmpfs", "devtmpfs", "devpts", "mqueue", "cgroup", "cgroup2")
RECORDED_IF_PRESENT = ("pod", "dormant_links", "addresses", "security_label")


@dataclass(frozen=True)
class ObservedMount:
    filesystem: str
    writable: bool
    size: int | None = None
    inodes: int | None = None

    def __str__(self) -> str:
        caps = [f"{name}={value}" for name in ("size", "inodes") if (value := getattr(self, name))]
        return ",".join(["rw" if self.writable else "ro", self.filesystem, *caps])


@dataclass(frozen=True)
class Observation:
    runtime: Runtime
    uid: int
    capabilities: int
    """The union of all five sets."""
    no_new_privs: bool
    seccomp: bool
    shared_namespaces: list[str]
    """The namespaces that the sandbox has in common with the host."""
    mounts: dict[str, ObservedMount]
    links: list[str]
    """The network links, without the dormant ones."""
    routes: list[str]
    """The routes that lead anywhere but loopback."""
    cpus: float | None
    memory: int | None
    swap: int | None
    pids: int | None
    volume: str | None
    """How the volume's size is held: `quota` or `monitored`."""
    self_reported: list[str]
    """Fields that come from init, because the host has no view of them."""
    pod: dict[str, Any] | None = None
    """The pod's `node`, the `image` that the node ran, and the `open_ways` to a network."""
    dormant_links: list[str] = field(default_factory=list)
    """Tunnels that the kernel puts in every namespace, and that are down."""
    addresses: list[str] = field(default_factory=list)
    """The addresses other than loopback's. They are read when there is any link but loopback."""
    security_label: str | None = None
    """The sandbox's AppArmor profile or SELinux context, if the host has either. No promise rests on it."""

    def summary(self) -> dict[str, Any]:
        """Return what the ledger records, without the mounts that every container has."""
        mounts = {
            target: str(mount)
            for target, mount in self.mounts.items()
            if target in SCRATCH or not is_default_mount(target, mount, self.runtime)
        }
        kept = {name: value for name, value in vars(self).items() if value or name not in RECORDED_IF_PRESENT}
        return kept | {"mounts": mounts}


@dataclass(frozen=True)
class Difference:
    what: str
    wanted: object
    found: object
    remedy: str = ENGINE_REMEDY

    def __str__(self) -> str:
        return f"{self.what} is {'unlimited' if self.found is None else self.found}, not {self.wanted}"


def explain(found: list[Difference]) -> tuple[str, str]:
    """Return what is wrong, and what to do about it."""
    remedies = dict.fromkeys(difference.remedy for difference in found)
    return "; ".join(map(str, found)), "; ".join(remedies)


def differences(spec: Spec, uid: int, seen: Observation) -> list[Difference]:
    limits = spec.limits
    checks = [
        *(_pod_checks(spec, seen.runtime, seen.pod) if seen.pod else _host_checks(spec, seen)),
        Difference("uid", uid, seen.uid),
        Difference("the capability set", 0, seen.capabilities),
        Difference("no-new-privileges", True, seen.no_new_privs),
        Difference("seccomp", True, seen.seccomp),
        Difference("the list of namespaces shared with the host", [], seen.shared_namespaces),
        Difference("cpus", round(limits.cpus, 3), seen.cpus and round(seen.cpus, 3), LIMITS_REMEDY),
        Difference("memory", limits.memory // mmap.PAGESIZE * mmap.PAGESIZE, seen.memory, LIMITS_REMEDY),
        Difference("swap", 0, seen.swap, LIMITS_REMEDY),
        Difference("pids", limits.pids, seen.pids, LIMITS_REMEDY),
        *_mount_checks(spec, seen),
    ]
    return [check for check in checks if check.wanted != check.found]


def _host_checks(spec: Spec, seen: Observation) -> Iterator[Difference]:
    yield Difference("the runtime", spec.runtime, seen.runtime)
    yield from network_checks(seen.links, seen.addresses, seen.routes)


def network_checks(links: list[str], addresses: list[str], routes: list[str]) -> Iterator[Difference]:
    yield Difference("the list of network links", ["lo"], links, NETWORK_REMEDY)
    yield Difference("the list of addresses", [], addresses, NETWORK_REMEDY)
    yield Difference("the list of routes", [], routes, NETWORK_REMEDY)


def _pod_checks(spec: Spec, runtime: Runtime, pod: dict[str, Any]) -> Iterator[Difference]:
    """Yield a pod's checks.

    A pod has a network, which it must be unable to use. Its runtime class may be stricter than was asked.
    """
    if spec.runtime == "runsc":
        yield Difference("the runtime", spec.runtime, runtime, "give the envelope a runtime_class that runs gVisor")
    yield Difference("the list of ways to a network", [], pod["open_ways"], "use nodes that allow seccomp filters")


def _mount_checks(spec: Spec, seen: Observation) -> Iterator[Difference]:
    mounts = seen.mounts
    own = (*OWN_MOUNTS, TERMINATION_LOG if seen.pod else "/etc/passwd")
    wanted = dict.fromkeys((*own, *(mount.target for mount in spec.read_only)), "read-only")
    wanted |= dict.fromkeys((*SCRATCH, *(spec.volume.targets if spec.volume else ())), "writable")
    for target in sorted(wanted.keys() | mounts.keys()):
        mount = mounts.get(target)
        if mount and target not in wanted and is_default_mount(target, mount, seen.runtime):
            continue
        if mount and target not in wanted and spec.gpus and not mount.writable:  # the driver's libraries
            continue
        found = "absent"
        if mount:
            found = "writable" if mount.writable else "read-only"
        yield Difference(f"the mount {target}", wanted.get(target, "absent"), found)
        if mount and target in SCRATCH and seen.pod:
            if seen.runtime == "runc":  # the kubelet also caps it at the pod's memory, and cannot cap its inodes
                fits = mount.filesystem == "tmpfs" and (mount.size or math.inf) < spec.limits.disk + mmap.PAGESIZE
                yield Difference(
                    f"the mount {target}", "a tmpfs within the limit", "a tmpfs within the limit" if fits else mount
                )
        elif mount and target in SCRATCH:
            yield Difference(f"the file system of {target}", "tmpfs", mount.filesystem)
            yield Difference(f"the size of {target}", -(-spec.limits.disk // mmap.PAGESIZE) * mmap.PAGESIZE, mount.size)
            if spec.runtime == "runc":
                yield Difference(f"the inode limit of {target}", spec.limits.inodes, mount.inodes)


def is_default_mount(target: str, mount: ObservedMount, runtime: Runtime) -> bool:
    """Return whether this is one of the mounts that engines give every container."""
    if target in ENGINE_FILES:
        return True
    top = PurePosixPath(target).parts[1:2]
    if not top or top[0] not in KERNEL_TREES or mount.filesystem not in KERNEL_FILESYSTEMS:
        return False
    if runtime == "runsc" and mount.filesystem == "cgroup":
        return True  # gVisor's own imitation, which it mounts writable. The host's groups would show as 9p.
    return not (mount.writable and mount.filesystem in ("sysfs", "cgroup", "cgroup2"))
