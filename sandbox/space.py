"""One sandbox's limit on disk: its volume, and what the host stores for it elsewhere."""

import asyncio
import ctypes
import errno
import os
import shutil
import struct
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from sandbox.cgroups import Cgroup
from sandbox.disks import Disk, DiskError, Size
from sandbox.spec import Limits, Volume

T = TypeVar("T")

HOST_RESERVE = 256 << 20
"""With less disk than this left on the host, a volume in use counts as full."""
HOST_MARGIN = HOST_RESERVE + (64 << 20)
"""What a hard limit leaves free on the host, however high that limit is."""
NEARLY = 128 << 10
"""A file system refuses writes a little before its last block is used."""
LEAST_GRACE = Size(256 << 10, 100)

_QUOTACTL_FD = 443
_SET_USER_QUOTA = 0x800008 << 8
_BLOCK_AND_INODE_LIMITS = 1 | 4
_threads = ThreadPoolExecutor(64, "volumes")


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Run a function in a thread.

    Programs are started from here too, because uvloop forks the whole supervisor to start one.
    """
    return await asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)


def grace(limits: Limits) -> Size:
    """Return what a sandbox may add to a full volume, so that its harness can start and delete something."""
    return Size(min(max(limits.disk // 16, 2 << 20), 64 << 20), min(max(limits.inodes // 16, 200), 2000))


def allowance(limits: Limits, used: Size, overruns: int) -> Size:
    """Return the most that a sandbox may use, if it starts with `used`.

    `overruns` sandboxes in a row have started on a full volume before it. Each halves the grace.
    """
    extra = grace(limits)
    return Size(
        max(limits.disk, used.bytes + max(extra.bytes >> overruns, LEAST_GRACE.bytes)),
        max(limits.inodes, used.inodes + max(extra.inodes >> overruns, LEAST_GRACE.inodes)),
    )


def _output(argv: list[str]) -> bytes:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout


def measure(folder: Path, pid: int | None = None) -> Size:
    """Return a plain folder's size, with the deleted files that the sandbox whose init is `pid` still holds.

    `find -P` follows no link and survives any depth. Without root it needs the sandbox's user namespace.
    """
    enter = ["nsenter", "--user", "--preserve-credentials", f"--target={pid}"] if pid and os.geteuid() else []
    script = r'find -P "$0" -printf "%n %i %b\n" | awk "$1"'
    total = '$1 == 1 || !seen[$2]++ {blocks += $3; inodes++} END {printf "%.0f %.0f", blocks, inodes}'
    blocks, inodes = map(int, _output([*enter, "sh", "-c", script, str(folder), total]).split() or (0, 0))
    deleted = _deleted_files(folder.stat().st_dev, pid, enter) if pid else {}
    return Size(blocks * 512 + sum(deleted.values()), inodes + len(deleted))


def _deleted_files(device: int, pid: int, enter: list[str]) -> dict[int, int]:
    """Return the bytes of deleted files that are still held, by inode.

    Of a file that is mapped but no longer open, only the mapped part can be seen.
    """
    try:
        threads = [f"/proc/{thread}" for thread in Cgroup(pid).threads()]
    except OSError:  # it has ended
        return {}
    script = r"""
        for thread; do descriptors="$descriptors $thread/fd"; maps="$maps $thread/maps"; done
        find -L $descriptors -mindepth 1 -maxdepth 1 -type f -links 0 -printf 'open %D %i %b\n' | sort -u
        grep -h ' (deleted)$' $maps | cut -d' ' -f1-5 | sort -u"""
    lines = _output([*enter, "sh", "-c", script, "sh", *threads]).splitlines() if threads else []
    opened = dict[int, int]()
    mapped = dict[int, int]()
    for words in (line.decode(errors="replace").split() for line in lines):
        if words[0] == "open" and int(words[1]) == device:
            opened[int(words[2])] = int(words[3]) * 512
        elif words[0] != "open" and words[3] == f"{os.major(device):02x}:{os.minor(device):02x}":
            start, end = (int(address, 16) for address in words[0].split("-"))
            mapped[int(words[4])] = max(mapped.get(int(words[4]), 0), end - start)
    return mapped | opened


def set_quota(volume: Volume, size: Size) -> bool:
    """Cap the volume's owner, if its file system keeps user quotas and we may set them."""
    blocks = -(-size.bytes // 1024)
    quota = struct.pack("8QI4x", blocks, blocks, 0, size.inodes, size.inodes, 0, 0, 0, _BLOCK_AND_INODE_LIMITS)
    folder = os.open(volume.path, os.O_RDONLY)
    try:
        return bool(ctypes.CDLL(None).syscall(_QUOTACTL_FD, folder, _SET_USER_QUOTA, volume.uid, quota) == 0)
    finally:
        os.close(folder)


class VolumeManager(Protocol):
    """What a `Space` needs of whoever keeps the volumes."""

    overruns: dict[Path, int]

    def unwritten(self) -> int: ...

    def save_soon(self, volume: Path) -> None: ...


class Space:
    """Enforces the limit. A mounted disk reports its size. A plain folder is measured for at most 5% of the time."""

    def __init__(
        self, manager: VolumeManager, volume: Volume, limits: Limits, disk: Disk | None, has_quota: bool
    ) -> None:
        self._manager = manager
        self._volume = volume
        self._limits = limits
        self._disk = disk
        self._has_quota = has_quota
        self.enforcement = "quota" if disk or has_quota else "monitored"
        self.stored = 0
        """Bytes that the host keeps for this volume's owner elsewhere, such as its commits."""
        self._allowed = Size(limits.disk, limits.inodes)
        self._measured = Size(0, 0)
        self._due = 0.0
        self._pid: int | None = None
        self._held_for = 0
        """What `stored` was when the hard limit was last set."""

    @property
    def room(self) -> int:
        """Return how much more the host may store for the sandbox."""
        used = self._disk.used() if self._disk else self._measured
        return max(0, self._allowed.bytes - used.bytes - self.stored - NEARLY)

    async def begin(self, pid: int | None) -> None:
        """Fix its allowance, before its command starts."""
        self._pid = pid
        path = self._volume.path
        used = await self._used()
        overruns = self._manager.overruns.pop(path, 0)
        self._allowed = allowance(self._limits, Size(used.bytes + self.stored, used.inodes), overruns)
        if self._allowed != Size(self._limits.disk, self._limits.inodes):
            self._manager.overruns[path] = overruns + 1
        await in_thread(self._hold)

    async def full(self, *, now: bool) -> bool:
        host_free = self._host_free()
        if host_free < HOST_RESERVE or (
            self._disk and self._disk.unwritten() and host_free - self._manager.unwritten() < HOST_RESERVE
        ):
            self._manager.save_soon(self._volume.path)
            return True
        if self._held_for != self.stored:
            await in_thread(self._hold)
        if self._disk and ((left := self._disk.left()).bytes < NEARLY or not left.inodes):
            return True
        used = await self._used() if self._disk or now or time.monotonic() >= self._due else self._measured
        return used.bytes + self.stored > self._allowed.bytes - NEARLY or used.inodes >= self._allowed.inodes

    async def _used(self) -> Size:
        if self._disk:
            return self._disk.used()
        started = time.monotonic()
        self._measured = await in_thread(measure, self._volume.path, self._pid)
        self._due = started + max(1, 20 * (time.monotonic() - started))
        return self._measured

    def _host_free(self) -> int:
        return shutil.disk_usage(self._volume.path.parent).free

    def _hold(self) -> None:
        self._held_for = self.stored
        size = Size(max(self._allowed.bytes - self.stored, 1), self._allowed.inodes)
        if self._disk:
            on_host = max(self._host_free() - HOST_MARGIN, grace(self._limits).bytes)
            try:
                self._disk.leave(min(size.bytes - self._disk.used().bytes, on_host))
            except OSError as error:
                if error.errno != errno.ENOSPC:  # the sandbox took the room first, and is about to be found full
                    raise DiskError(f"the volume cannot be written to: {error.strerror}") from error
        elif self._has_quota:
            set_quota(self._volume, size)
