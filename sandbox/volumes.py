"""Persistent storage, the uids that own it, and where it is kept.

As root, a volume that a sandbox writes to is on a disk of its own (`disks.py`), which makes its limit hard. Once it
has been idle for a while it is unpacked, so a volume at rest is plain files and holds no mount or loop device.
"""

import asyncio
import logging
import os
import random
import shutil
import tempfile
import threading
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from sandbox import disks, packing, trees
from sandbox.disks import DiskError, Mounts, Size
from sandbox.packing import Folder
from sandbox.space import HOST_MARGIN, HOST_RESERVE, Space, in_thread, set_quota
from sandbox.spec import Limits, Spec, Volume

# Above the ranges that systemd and useradd hand out, and below 2**31, where engines stop.
UIDS = range(0x7000_0000, 0x7FFE_0000)
ROOTLESS_UID = 1000  # inside a user namespace, which maps it to one of our subordinate ids

IDLE_SECONDS = 5
IDLE_PER_SECOND = Size(5 << 20, 100)
"""For each such amount that it holds, a volume waits a second longer. So copying takes little of anyone's time."""
CLOSING_SECONDS = 3
"""A volume that takes longer to unpack at a stop is unpacked after the next start."""
SPARE_BYTES = 32 << 20
PROBE_LIMITS = Limits(cpus=1, memory=0, pids=0, disk=1 << 20, inodes=100, output=0, time=0)
log = logging.getLogger(__name__)


@dataclass
class VolumeUse:
    """A volume that is in use, or was a short while ago."""

    folder: Folder
    sandboxes: int = 0
    opening: asyncio.Task[None] | None = None
    idle_task: asyncio.Task[None] | None = None
    stop: threading.Event = field(default_factory=threading.Event)

    async def open(self, step: Callable[[], None]) -> None:
        """Run `step` in a thread. That cannot be cancelled, so whatever comes next waits for `opening`."""
        self.opening = asyncio.create_task(in_thread(step))
        await asyncio.shield(self.opening)

    async def until_open(self) -> None:
        if self.opening:
            await asyncio.wait([self.opening])

    def cancel_idle_task(self) -> None:
        self.stop.set()
        if self.idle_task:
            self.idle_task.cancel()


class Volumes:
    """All the volumes of a home. Each one's uid is the owner of its folder, so there is no table to keep in step."""

    def __init__(self, root: Path, *, rootful: bool) -> None:
        self._root = trees.make_folder(root)
        self._rootful = rootful
        self._taken = {path.lstat().st_uid for path in root.iterdir()}
        self._mounts = Mounts(root)
        self._uses: dict[Path, VolumeUse] = {}
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._unpacking = asyncio.Lock()
        self._spare: IO[bytes] | None = None
        self._must_probe = False
        self.why_limits_are_soft: str | None = "the volumes have not been started"
        """Why limits on disk are only measured, or None if they are hard."""
        self.overruns: dict[Path, int] = {}
        """How many sandboxes in a row have started on each volume that is full."""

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

    def open(self, name: str, *targets: str) -> Volume:
        """Return the volume called `name`, made if it is new, with one folder for each of `targets`."""
        path = self._root / name
        if not path.exists():
            with trees.building(path) as draft:
                volume = Volume(draft, self.take_uid(), targets)
                for mount in volume.mounts:
                    mount.source.mkdir()
                    mount.source.chmod(0o700 if self._rootful else 0o777)
                if self._rootful:
                    for folder in (draft, *draft.iterdir()):
                        os.chown(folder, volume.uid, volume.uid)
        return Volume(path, path.stat().st_uid if self._rootful else ROOTLESS_UID, targets)

    async def remove(self, name: str) -> None:
        path = self._root / name
        self.overruns.pop(path, None)
        await self._unmount(path)
        await in_thread(packing.remove, path)

    async def start(self, *, engine_is_shared: bool) -> None:
        """Clear up after a crash, and find out whether limits can be hard. No sandbox may be left from before."""
        if os.geteuid() or not self._rootful:
            self.why_limits_are_soft = "the supervisor or its engine is not root"
            return
        for path in await in_thread(self._recover):
            self._unpack_when_idle(self._use(path))
        self._sweep()
        if engine_is_shared and not self._mounts.are_shared:
            self.why_limits_are_soft = (
                "the engine cannot see the supervisor's mounts; in a container, mount the home with rslave"
            )
        else:
            self.why_limits_are_soft = None
            self._must_probe = True
            await self._probe()

    async def close(self) -> None:
        """Unpack and unmount every volume. Every sandbox must have been discarded."""
        uses = list(self._uses.values())
        stop = threading.Event()
        for use in uses:
            use.cancel_idle_task()
        deadline = asyncio.get_running_loop().call_later(CLOSING_SECONDS, stop.set)
        for use in uses:
            await use.until_open()
            await in_thread(use.folder.unpack, stop)
            await in_thread(use.folder.unmount)
        deadline.cancel()
        self._uses.clear()
        self._sweep()
        await asyncio.gather(*self._background_tasks, return_exceptions=True)
        self._give_up_spare()

    async def attach(self, spec: Spec) -> Space | None:
        """Make ready the volumes that a sandbox will mount. Whether or not this raises, `detach` must follow."""
        uses = [self._use(path) for path in self._paths(spec)]
        for use in uses:
            use.sandboxes += 1
            use.cancel_idle_task()
        volume = spec.volume
        for use in uses:
            if not volume or use.folder.path != volume.path:
                await use.open(use.folder.open_for_reading)
        if not volume:
            return None
        await self._probe()
        folder = self._uses[volume.path].folder
        await self._uses[volume.path].open(
            lambda: folder.open_for_writing(volume, spec.limits, may_pack=not self.why_limits_are_soft)
        )
        self._sweep()
        if folder.disk:
            self._take_spare()
        size = Size(spec.limits.disk, spec.limits.inodes)
        has_quota = not folder.disk and volume.uid in UIDS and set_quota(volume, size)
        return Space(self, volume, spec.limits, folder.disk, has_quota)

    def detach(self, spec: Spec) -> None:
        for path in self._paths(spec):
            if use := self._uses.get(path):
                use.sandboxes -= 1
                if not use.sandboxes:
                    self._unpack_when_idle(use)

    async def unmount_unused(self, paths: Iterable[Path]) -> None:
        """Unmount those of these volumes that no sandbox has, so that their folders can be moved."""
        for path in paths:
            if (use := self._uses.get(path)) and not use.sandboxes:
                await self._unmount(path)

    def is_busy(self, path: Path) -> bool:
        return path in self._uses

    def unwritten(self) -> int:
        """Return bytes that disks have accepted and for which the host has yet to find room."""
        return sum(disk.last_unwritten for use in self._uses.values() if use.sandboxes and (disk := use.folder.disk))

    def save_soon(self, volume: Path) -> None:
        """Flush a volume when the host is nearly full, into the space that was held for this."""
        if (use := self._uses.get(volume)) and use.folder.disk:
            if shutil.disk_usage(self._root).free < HOST_RESERVE:
                self._give_up_spare()
            self._in_background(in_thread(use.folder.flush))

    def _paths(self, spec: Spec) -> set[Path]:
        sources = [mount.source for mount in spec.read_only if mount.source.parent.parent == self._root]
        return {source.parent for source in sources} | ({spec.volume.path} if spec.volume else set())

    def _use(self, path: Path) -> VolumeUse:
        if path not in self._uses:
            self._uses[path] = VolumeUse(Folder(self._mounts, path))
        return self._uses[path]

    async def _unmount(self, path: Path) -> None:
        if use := self._uses.get(path):
            use.cancel_idle_task()
            stop = use.stop
            await use.until_open()
            await in_thread(use.folder.unmount)
            self._forget(use, stop)

    def _forget(self, use: VolumeUse, stop: threading.Event) -> None:
        """Stop tracking a volume, unless it has been used again since `stop` was its own."""
        if not use.sandboxes and use.stop is stop and self._uses.get(use.folder.path) is use:
            del self._uses[use.folder.path]

    def _unpack_when_idle(self, use: VolumeUse) -> None:
        async def unpack(stop: threading.Event) -> None:
            folder = use.folder
            await use.until_open()
            used = await in_thread(folder.settle)
            if used:
                self.save_soon(folder.path)
                await asyncio.sleep(
                    IDLE_SECONDS + used.bytes / IDLE_PER_SECOND.bytes + used.inodes / IDLE_PER_SECOND.inodes
                )
                async with self._unpacking:  # one at a time, since each takes its size again on the host
                    await in_thread(folder.unpack, stop)
                    await in_thread(packing.sweep, self._root)
            self._forget(use, stop)

        use.stop = threading.Event()
        use.idle_task = self._in_background(unpack(use.stop))

    def _sweep(self) -> None:
        self._in_background(in_thread(packing.sweep, self._root))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finish(task: asyncio.Task[None]) -> None:
            self._background_tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.warning("a volume is left as it is until the next start: %r", error)

        task = asyncio.create_task(work)
        self._background_tasks.add(task)
        task.add_done_callback(finish)
        return task

    def _recover(self) -> list[Path]:
        """Return the volumes that are packed."""
        with self._mounts.locked():
            for path in self._root.iterdir():
                self._mounts.unmount(path)
        for draft in list(self._root.glob(f"{packing.DRAFT}*")):
            draft.rename(draft.with_name(packing.RETIRED + draft.name.removeprefix(packing.DRAFT)))
        return [path for path in self._root.iterdir() if not path.name.startswith(".") and disks.is_packed(path)]

    async def _probe(self) -> None:
        """Give a small volume a disk. On a full host that would prove nothing, so it is left until there is room."""

        def try_one() -> None:
            path = Path(tempfile.mkdtemp(prefix=packing.DRAFT, dir=self._root))
            folder = Folder(self._mounts, path)
            try:
                folder.open_for_writing(Volume(path, 0, ()), PROBE_LIMITS, may_pack=True)
            finally:
                folder.unmount()
                packing.remove(path)
                packing.sweep(self._root)

        if self._must_probe and shutil.disk_usage(self._root).free > HOST_RESERVE:
            self._must_probe = False
            try:
                await in_thread(try_one)
            except (DiskError, OSError) as error:
                self.why_limits_are_soft = f"a loop device cannot be mounted here: {error}"
                log.warning("limits on disk are only measured, because %s", self.why_limits_are_soft)

    def _take_spare(self) -> None:
        if not self._spare and shutil.disk_usage(self._root).free > HOST_MARGIN + SPARE_BYTES:
            with suppress(OSError):
                self._spare = tempfile.TemporaryFile(dir=self._root)  # noqa: SIM115
                os.posix_fallocate(self._spare.fileno(), 0, SPARE_BYTES)

    def _give_up_spare(self) -> None:
        if self._spare:
            self._spare.close()
            self._spare = None
