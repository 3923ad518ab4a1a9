"""Persistent storage, the uids that own it, and the limit on its size."""

import asyncio
import ctypes
import os
import random
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from sandbox import trees
from sandbox.spec import Limits, Volume

# Above the ranges that systemd and useradd hand out, and below 2**31, where engines stop.
UIDS = range(0x7000_0000, 0x7FFE_0000)
ROOTLESS_UID = 1000  # inside a user namespace, which maps it to one of our subordinate ids

HOST_RESERVE = 256 << 20
"""With less disk than this left on the host, a growing volume counts as full."""

_QUOTACTL_FD, _SET_USER_QUOTA, _BLOCK_AND_INODE_LIMITS = 443, 0x800008 << 8, 1 | 4

_threads = ThreadPoolExecutor(64, "volumes")


async def _run(argv: list[str]) -> bytes:
    """From a thread, because uvloop forks the whole supervisor to start a program, and all else waits meanwhile."""

    def run() -> bytes:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout

    return await asyncio.get_running_loop().run_in_executor(_threads, run)


class Volumes:
    """A volume's uid is the owner of its folder, so there is no table to fall out of step."""

    def __init__(self, root: Path, *, rootful: bool) -> None:
        self._root, self._rootful = trees.make_folder(root), rootful
        self._taken = {path.lstat().st_uid for path in root.iterdir()}

    def take_uid(self, among: range = UIDS) -> int:
        if not self._rootful and among is UIDS:
            return ROOTLESS_UID
        while (uid := random.choice(among)) in self._taken:
            pass
        self._taken.add(uid)
        return uid

    def return_uid(self, uid: int) -> None:
        self._taken.discard(uid)

    def exists(self, name: str) -> bool:
        return (self._root / name).exists()

    async def remove(self, name: str) -> None:
        """`rm` follows no link and survives any depth. What a rootless sandbox owns is left behind."""
        await _run(["rm", "-rf", "--", str(self._root / name)])

    def open(self, name: str, *targets: str) -> Volume:
        """The volume called `name`, made if it is new, with one folder for each of `targets`."""
        path = self._root / name
        if not path.exists():
            with trees.building(path) as draft:
                volume = Volume(draft, self.take_uid(), targets)
                for mount in volume.mounts:
                    mount.source.mkdir()
                    mount.source.chmod(0o700 if self._rootful else 0o777)
                for folder in (draft, *draft.iterdir()) if self._rootful else ():
                    os.chown(folder, volume.uid, volume.uid)
        return Volume(path, path.stat().st_uid if self._rootful else ROOTLESS_UID, targets)


def set_quota(volume: Volume, limits: Limits) -> bool:
    """Cap the volume's owner, if its file system keeps user quotas and we may set them."""
    blocks = -(-limits.disk // 1024)
    quota = struct.pack("8QI4x", blocks, blocks, 0, limits.inodes, limits.inodes, 0, 0, 0, _BLOCK_AND_INODE_LIMITS)
    folder = os.open(volume.path, os.O_RDONLY)
    try:
        return bool(ctypes.CDLL(None).syscall(_QUOTACTL_FD, folder, _SET_USER_QUOTA, volume.uid, quota) == 0)
    finally:
        os.close(folder)


class VolumeWatch:
    """Measures a volume in use, spending at most a twentieth of the time on it."""

    def __init__(self, volume: Volume, limits: Limits, pid: int) -> None:
        self._volume, self._limits = volume, limits
        self.enforcement = "quota" if volume.uid in UIDS and set_quota(volume, limits) else "monitored"
        # `find -P` follows no link and survives any depth. Without root it needs the sandbox's user namespace.
        enter = [] if os.geteuid() == 0 else ["nsenter", "--user", "--preserve-credentials", f"--target={pid}"]
        self._argv = [*enter, "find", "-P", str(volume.path), "-printf", r"%b\n"]
        self._due = 0.0

    async def full(self, *, now: bool) -> bool:
        started = time.monotonic()
        if psutil.disk_usage(str(self._volume.path)).free < HOST_RESERVE:
            return True  # this also catches files that are deleted but still open
        if started < self._due and not now:
            return False
        blocks = (await _run(self._argv)).split()
        self._due = started + max(1, 20 * (time.monotonic() - started))
        return sum(map(int, blocks)) * 512 >= self._limits.disk or len(blocks) >= self._limits.inodes
