"""Moves one volume between plain files and a disk. Everything here blocks.

Each move builds a copy beside the volume and then exchanges the two, so a crash leaves one or the other whole.
"""

import logging
import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandbox import disks, space, trees
from sandbox.disks import Disk, DiskError, Mounts, Size
from sandbox.spec import Limits, Volume

DRAFT = ".copy-"
RETIRED = ".old-"
BYTES_PER_INODE = 1024
"""A disk has no more inodes than this allows, because their tables take room on the host too."""
log = logging.getLogger(__name__)


class Folder:
    """A volume's folder. It is plain, packed, or packed and mounted as `disk`."""

    def __init__(self, mounts: Mounts, path: Path) -> None:
        self.path = path
        self.disk: Disk | None = None
        self._mounts = mounts
        self._lock = threading.Lock()
        self._cannot_be_copied = False

    def open_for_reading(self) -> None:
        with self._lock:
            self._mount()

    def open_for_writing(self, volume: Volume, limits: Limits, *, may_pack: bool) -> None:
        """Put the volume on a disk that is large enough for `limits`, unless that cannot be done."""
        with self._lock:
            self._mount()
            if may_pack and not self._cannot_be_copied:
                self._pack(volume.uid, limits)
            if self.disk:
                for mount in volume.mounts:
                    if not mount.source.exists():
                        mount.source.mkdir(0o700)
                        os.chown(mount.source, volume.uid, volume.uid)

    def unpack(self, stop: threading.Event) -> None:
        """Move the volume back to plain files.

        It stays mounted if `stop` is set first, and packed if it cannot be copied.
        """
        with self._lock:
            if stop.is_set():
                return
            try:
                self._mount()
                if self.disk:
                    self._check_room(self.disk.used())
                    with self._draft() as draft:
                        if self._copy_to(draft, stop):
                            self._replace_with(draft)
            except (DiskError, OSError) as error:
                log.warning("the volume %s stays packed: %s", self.path.name, error)
                self._unmount()

    def settle(self) -> Size | None:
        """Wait for any move that is under way. Returns what it holds, or None if it is plain files."""
        with self._lock:
            if self.disk:
                return self.disk.used()
            return Size(0, 0) if disks.is_packed(self.path) else None

    def unmount(self) -> None:
        with self._lock:
            self._unmount()

    def flush(self) -> None:
        with suppress(OSError, ValueError):  # it may be closed meanwhile, which flushes it too
            if disk := self.disk:
                disk.flush()

    def _mount(self) -> None:
        if self.disk and not self.disk.works():
            self._unmount()
        if not self.disk:
            with self._mounts.locked():
                if self.path.is_mount():  # by a backup that was killed
                    self._mounts.unmount(self.path)
                if disks.is_packed(self.path):
                    self.disk = Disk(self._mounts, self.path)

    def _unmount(self) -> None:
        if disk := self.disk:
            with self._mounts.locked():
                disk.unmount()
            self.disk = None
            disk.close()

    def _pack(self, uid: int, limits: Limits) -> None:
        is_empty = not self.disk and _is_empty(self.path)
        if is_empty:
            used = Size(0, 0)
        elif self.disk:
            used = self.disk.used()
        else:
            used = space.measure(self.path)
        grace = space.grace(limits)
        wanted = Size(
            max(min(limits.disk, shutil.disk_usage(self.path.parent).total), used.bytes + grace.bytes),
            max(min(limits.inodes, limits.disk // BYTES_PER_INODE), used.inodes + grace.inodes),
        )
        if self.disk and (has := self.disk.capacity()).bytes >= wanted.bytes and has.inodes >= wanted.inodes:
            return
        if is_empty:
            with self._draft() as draft:
                disks.make(draft, wanted, uid)
                self._replace_with(draft)
        else:
            try:
                self._repack(used, wanted, uid)
            except (DiskError, OSError) as error:
                log.warning("the volume %s is not moved to a disk of its own size: %s", self.path.name, error)
        self._mount()
        if is_empty:
            (self.path / "lost+found").rmdir()

    def _repack(self, used: Size, wanted: Size, uid: int) -> None:
        self._check_room(used)
        with self._draft() as draft:
            # Another file system may count the same files as smaller, so there is room for more.
            disks.make(draft, Size(max(wanted.bytes, 2 * used.bytes + used.inodes * 4096), wanted.inodes), uid)
            with self._mounts.locked():
                self._mounts.mount(draft)
            try:
                (draft / "lost+found").rmdir()
                self._cannot_be_copied = True  # until shown otherwise: a tree can be too deep for `cp`
                self._copy_to(draft, threading.Event())
                self._cannot_be_copied = False
            finally:
                self._mounts.unmount(draft)
            self._replace_with(draft)

    def _check_room(self, used: Size) -> None:
        if shutil.disk_usage(self.path.parent).free - used.bytes < space.HOST_MARGIN:
            raise DiskError("the host has no room for a copy")

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Yield a folder for a copy.

        It ends up with the volume's old form or an unfinished copy, and `sweep` removes either.
        """
        name = secrets.token_hex(6)
        draft = self.path.with_name(DRAFT + name)
        draft.mkdir()
        try:
            owner = self.path.stat()
            os.chown(draft, owner.st_uid, owner.st_gid)
            draft.chmod(0o755)
            yield draft
        finally:
            draft.rename(draft.with_name(RETIRED + name))

    def _copy_to(self, draft: Path, stop: threading.Event) -> bool:
        """Copy the volume, and return False if stopped.

        `cp -a` follows no link. Its paths are as long in both directions, so what came out can go back in.
        """
        argv = ["setpriv", "--pdeathsig=KILL", "cp", "-aT", "--sparse=auto", "--", self.path.name, draft.name]
        with subprocess.Popen(argv, cwd=self.path.parent, env=disks.ENVIRONMENT, stderr=subprocess.DEVNULL) as copying:
            while copying.poll() is None:
                if stop.wait(0.005):
                    copying.kill()
                    return False
        if copying.returncode:
            raise DiskError("`cp` could not copy it; its paths may be too long")
        trees.sync_file_system(draft)
        return not stop.is_set()

    def _replace_with(self, draft: Path) -> None:
        disk = self.disk
        try:
            with self._mounts.locked():
                if disk:
                    disk.unmount()
                    self.disk = None
                disks.exchange(draft, self.path)
        finally:
            if disk and not self.disk:
                disk.close()
        with disks.opened(self.path.parent) as root:
            os.fsync(root)  # before the old form is removed


def _is_empty(volume: Path) -> bool:
    for folder in volume.iterdir():
        if folder.is_symlink() or not folder.is_dir():
            return False
        with os.scandir(folder) as entries:
            if next(entries, None):
                return False
    return True


def remove(path: Path) -> None:
    """Remove a tree with `rm`, which follows no link and survives any depth. What a rootless sandbox owns is left."""
    with suppress(DiskError):
        disks.run("rm", "-rf", "--one-file-system", "--", path)


def sweep(root: Path) -> None:
    """Remove the old forms of volumes, except one that a backup is still reading."""
    for path in root.glob(f"{RETIRED}*"):
        with suppress(FileNotFoundError):
            if not disks.is_being_read(path):
                remove(path)
