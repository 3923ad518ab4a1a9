"""File systems in files, which is how a volume's size is held on a host with no quotas.

A *packed* folder holds one sparse ext4 file. That is mounted over the folder itself, so its files have the same paths
whether they are packed or plain. Only the host's kernel writes to the file. Everything here blocks.
"""

import ctypes
import fcntl
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox import trees
from sandbox.errors import SandboxError

IMAGE = "disk.ext4"
BLOCK_BYTES = 4096
INODE_BYTES = 256
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
# `discard` gives freed blocks back to the host. If the host refuses a write, the file system stops as in a power cut.
# Without `nodelalloc`, a rename could be committed though the host had refused the file's data, leaving zeros.
MOUNT_OPTIONS = "loop,nosuid,nodev,discard,nodelalloc,dioread_lock,noinit_itable,data_err=abort,errors=remount-ro"

_SUPERBLOCK = 1024
_STATE = _SUPERBLOCK + 0x3A
_HAS_ERRORS = 2
_FIRST_JOURNAL_EXTENT = _SUPERBLOCK + 0x10C + 12
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


class DiskError(SandboxError):
    """A volume could not be packed, mounted or unpacked."""


@dataclass(frozen=True)
class Size:
    bytes: int
    inodes: int


def run(*argv: str | Path) -> str:
    try:
        done = subprocess.run(argv, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
    except FileNotFoundError:
        raise DiskError(f"{argv[0]} is not installed") from None
    if done.returncode:
        raise DiskError(" ".join(done.stderr.decode(errors="replace").split())[-300:] or f"{argv[0]} failed")
    return done.stdout.decode(errors="replace").strip()


@contextmanager
def opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def is_packed(folder: Path) -> bool:
    """Return whether a folder holds a disk image and is not mounted, since mounting hides the file."""
    return os.path.isfile(folder / IMAGE)


def make(folder: Path, size: Size, uid: int) -> None:
    """Put an empty file system in `folder`, with room for `size` and a quarter more."""
    inodes = size.inodes * 5 // 4
    journal_mib = 16 if size.bytes >= 1 << 30 else 4
    total = size.bytes * 5 // 4 + inodes * INODE_BYTES + ((journal_mib + 16) << 20)
    with open(folder / IMAGE, "xb+", opener=lambda name, flags: os.open(name, flags, 0o600)) as image:
        image.truncate(total - total % BLOCK_BYTES)
        run(
            *("mke2fs", "-qF", "-t", "ext4", "-m0", f"-b{BLOCK_BYTES}", f"-I{INODE_BYTES}", f"-N{inodes}"),
            *("-O", "^resize_inode,sparse_super2", "-J", f"size={journal_mib}"),
            *("-E", f"lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,root_owner={uid}:{uid}"),
            folder / IMAGE,
        )
        # The journal gets its blocks on the host now, so that it can still be written when the host is full.
        _, blocks, high, low = struct.unpack("<IHHI", os.pread(image.fileno(), 12, _FIRST_JOURNAL_EXTENT))
        os.posix_fallocate(image.fileno(), (high << 32 | low) * BLOCK_BYTES, blocks * BLOCK_BYTES)
        os.fsync(image.fileno())
    with opened(folder) as descriptor:
        os.fsync(descriptor)


def exchange(one: Path, other: Path) -> None:
    """Swap two folders in one step."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), f"cannot exchange folders: {os.strerror(ctypes.get_errno())}")


class Mounts:
    """The mounts on the folders in `root`.

    Under systemd or in a container we have a mount namespace of our own, which a shared engine does not see into.
    If the host's mounts reach ours, we make them there, so that everyone sees them.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        is_apart = _has_own_namespace()
        reaches_us = is_apart and "private" not in _propagation(root)
        self._enter = ("nsenter", "--target=1", "--mount") if reaches_us else ()
        self.are_shared = reaches_us or not is_apart
        """Whether processes that we did not start see them."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock that the supervisor and a backup take to mount, unmount or exchange a folder."""
        with opened(self._root) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def mount(self, packed: Path) -> None:
        """Mount a packed folder.

        If the file is still in use elsewhere, `mount` shares that loop device, so there is never a second writer.
        """
        image = packed / IMAGE
        with image.open("rb") as file:
            [state] = struct.unpack("<H", os.pread(file.fileno(), 2, _STATE))
        if state & _HAS_ERRORS and not run(*self._enter, "losetup", "--associated", image):
            run("sh", "-c", 'e2fsck -fy "$0" || test $? -lt 4', image)  # below 4, it mended what it found
        run(*self._enter, "mount", "--no-mtab", "-t", "ext4", "-o", MOUNT_OPTIONS, image, packed)

    def unmount(self, folder: Path) -> None:
        """Unmount a folder. The loop device goes by itself, once nothing has the file system open."""
        if os.path.ismount(folder):
            run(*self._enter, "umount", "--no-mtab", "--lazy", folder)

    @contextmanager
    def reading(self, folder: Path) -> Iterator[int]:
        """Yield a descriptor of the folder's files, which stay readable during the block even if they are moved."""
        with ExitStack() as stack:
            with self.locked():
                if is_packed(folder):
                    self.mount(folder)
                    try:
                        descriptor = stack.enter_context(opened(folder))
                    finally:
                        self.unmount(folder)
                else:
                    descriptor = stack.enter_context(opened(folder))
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield descriptor


def is_being_read(folder: Path) -> bool:
    with opened(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def _has_own_namespace() -> bool:
    try:
        return os.readlink("/proc/self/ns/mnt") != os.readlink("/proc/1/ns/mnt")
    except OSError:  # only root may look
        return False


def _propagation(path: Path) -> list[str]:
    """Return a mount's propagation.

    A mount that receives from another, and sends to none, is listed as `private,slave`.
    """
    words = run("findmnt", "--noheadings", "--output=PROPAGATION", "--target", path).split()[-1].split(",")
    return ["slave"] if "slave" in words else words


class Disk:
    """A packed folder that is mounted.

    It is larger than any limit on it. The difference is taken up by ballast: a file with no name, whose blocks are
    allocated and never written, so they cost the host nothing. A limit therefore changes with no resizing.
    """

    def __init__(self, mounts: Mounts, folder: Path) -> None:
        """Mount `folder`. The caller holds the lock."""
        self._mounts = mounts
        self._folder = folder
        self.last_unwritten = 0
        with ExitStack() as stack:
            self._image = stack.enter_context((folder / IMAGE).open("rb"))
            mounts.mount(folder)
            try:
                if not os.path.ismount(folder):
                    raise DiskError("the host's mounts do not reach this mount namespace")
                self._ballast = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            except BaseException:
                mounts.unmount(folder)
                raise
            self._files = stack.pop_all()

    def used(self) -> Size:
        """Return what is used, including files that are deleted but still open, and the space that inodes take."""
        space = os.fstatvfs(self._ballast.fileno())
        inodes = space.f_files - space.f_ffree
        blocks = (space.f_blocks - space.f_bfree) * space.f_frsize - os.fstat(self._ballast.fileno()).st_blocks * 512
        return Size(blocks + inodes * INODE_BYTES, inodes)

    def left(self) -> Size:
        space = os.fstatvfs(self._ballast.fileno())
        return Size(space.f_bavail * space.f_frsize, space.f_favail)

    def capacity(self) -> Size:
        used = self.used()
        left = self.left()
        return Size(used.bytes + left.bytes + os.fstat(self._ballast.fileno()).st_size, used.inodes + left.inodes)

    def unwritten(self) -> int:
        """Return the bytes that the disk has accepted and for which the host has yet to find room."""
        self.last_unwritten = max(0, self.used().bytes - os.fstat(self._image.fileno()).st_blocks * 512)
        return self.last_unwritten

    def leave(self, room: int) -> None:
        """Let no more than `room` further bytes be written."""
        ballast = os.fstat(self._ballast.fileno()).st_size
        excess = (self.left().bytes - room) // BLOCK_BYTES * BLOCK_BYTES
        if excess > 0:
            os.posix_fallocate(self._ballast.fileno(), ballast, excess)
        elif excess < 0:
            os.ftruncate(self._ballast.fileno(), max(0, ballast + excess))

    def works(self) -> bool:
        """Return False once the disk has stopped at an error, or someone else has unmounted it."""
        try:
            os.utime(self._ballast.fileno())
            return os.fstat(self._ballast.fileno()).st_dev == self._folder.stat().st_dev
        except OSError:
            return False

    def flush(self) -> None:
        trees.sync_file_system(Path(f"/proc/self/fd/{self._ballast.fileno()}"))

    def unmount(self) -> None:
        """Unmount the disk. The caller holds the lock, and afterwards calls `close`, which may have much to write."""
        self._mounts.unmount(self._folder)

    def close(self) -> None:
        self._files.close()
