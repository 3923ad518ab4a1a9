"""Folders into a tar stream and back, when a sandbox may be changing them or may have laid traps in them.

Reading goes by file descriptor and follows no link. Writing makes links last, so that nothing passes through one.
"""

import errno
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path, PurePosixPath
from typing import IO

from appliance.errors import BadInput, Failure
from sandbox.disks import DiskError, Mounts

MAX_DEPTH = 100
MAX_PATH_BYTES = 2048
MAX_HOLE_BYTES = 1 << 30
"""The most bytes of holes in all sparse files together. Holes cost a sandbox nothing, and a backup as much as data."""
CHANGED_MEANWHILE = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EINVAL, errno.ENXIO)
EMPTY_BLOCK = bytes(4096)
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

Pause = Callable[[str], AbstractContextManager[object]]
"""Keeps sandboxes from writing to the volume with this name."""


class _Padded:
    """A reader that pads with zeros, so that a file which shrinks still fills the size in its tar header."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, size: int = 0, /) -> bytes:
        return os.read(self._descriptor, size).ljust(size, b"\0")


class Packer:
    def __init__(self, tar: tarfile.TarFile, may_be_link: Callable[[str], bool]) -> None:
        self._tar = tar
        self._may_be_link = may_be_link
        self._holes = 0
        self._linked: dict[tuple[int, int, int], str] = {}
        self.left_out: list[str] = []

    def add(self, path: Path, name: str, wanted: Callable[[str], bool] = bool) -> None:
        """Add a folder of ours, which may be a link to another disk, with the `wanted` among its entries."""
        if path.exists():
            self._write(name, path.stat(), tarfile.DIRTYPE)
            for entry in filter(wanted, sorted(os.listdir(path))):
                self._add(None, str(path / entry), f"{name}/{entry}")

    def add_volumes(self, root: Path, name: str, wanted: Callable[[str], bool], paused: Pause) -> None:
        """Add the volumes as plain files, including those that are on a disk of their own."""
        if not root.exists():
            return
        self._write(name, root.stat(), tarfile.DIRTYPE)
        mounts = Mounts(root)
        for entry in filter(wanted, sorted(os.listdir(root))):
            if not (root / entry).is_dir() or (root / entry).is_symlink():
                self._add(None, str(root / entry), f"{name}/{entry}")
                continue
            with paused(entry), ExitStack() as stack:
                try:
                    descriptor = stack.enter_context(mounts.reading(root / entry))
                except FileNotFoundError:  # it has just been removed
                    continue
                except DiskError as error:
                    raise Failure(f"the volume {entry} cannot be read: {error}; --no-volumes leaves them out") from None
                self._add_opened(descriptor, f"{name}/{entry}")
            self._linked.clear()  # the next volume may get the same loop device, and has inodes of the same numbers

    def _add(self, parent: int | None, entry: str, name: str) -> None:
        if name.count("/") > MAX_DEPTH or len(os.fsencode(name)) > MAX_PATH_BYTES:
            self.left_out.append(f"{name[:200]}: its path is too long")
            return
        try:
            found = os.stat(entry, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISLNK(found.st_mode):
                if not self._may_be_link(name):
                    self.left_out.append(f"{name}: it is a link")
                    return
                self._write(name, found, tarfile.SYMTYPE, link=os.readlink(entry, dir_fd=parent))
                return
            if not stat.S_ISDIR(found.st_mode) and not stat.S_ISREG(found.st_mode):
                return
            descriptor = os.open(entry, READ, dir_fd=parent)
        except OSError as error:
            if error.errno in CHANGED_MEANWHILE:
                return
            raise
        try:
            self._add_opened(descriptor, name)
        finally:
            os.close(descriptor)

    def _add_opened(self, descriptor: int, name: str) -> None:
        found = os.fstat(descriptor)
        identity = found.st_dev, found.st_ino, found.st_mtime_ns
        if stat.S_ISDIR(found.st_mode):
            self._write(name, found, tarfile.DIRTYPE)
            # Git writes an object before what refers to it, so objects that are read last are all there.
            for entry in sorted(os.listdir(descriptor), key=lambda entry: (entry == "objects", entry)):
                self._add(descriptor, entry, f"{name}/{entry}")
        elif identity in self._linked:
            self._write(name, found, tarfile.LNKTYPE, link=self._linked[identity])
        elif stat.S_ISREG(found.st_mode):
            holes = found.st_size - _data_bytes(descriptor) if found.st_size > 512 * found.st_blocks else 0
            if self._holes + holes > MAX_HOLE_BYTES:
                self.left_out.append(f"{name}: it is a large sparse file")
                return
            self._holes += holes
            self._write(name, found, tarfile.REGTYPE, content=_Padded(descriptor))
            if found.st_nlink > 1:
                self._linked[identity] = name

    def _write(
        self, name: str, found: os.stat_result, kind: bytes, link: str = "", content: _Padded | None = None
    ) -> None:
        member = tarfile.TarInfo(name)
        member.type = kind
        member.linkname = link
        member.size = found.st_size if content else 0
        member.mode = _kept_mode(found.st_mode, kind)
        member.uid = found.st_uid
        member.gid = found.st_gid
        member.mtime = int(found.st_mtime)
        self._tar.addfile(member, content)
        self._tar.members.clear()  # type: ignore[attr-defined]


def _kept_mode(mode: int, kind: bytes) -> int:
    """Return the mode without a file's set-id bits. A folder's set-group-id and sticky bits are harmless."""
    return mode & (0o3777 if kind == tarfile.DIRTYPE else 0o777)


def _copy_with_holes(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy a file without writing its blocks of zeros, so that a volume takes no more of its limit than it did."""
    while chunk := source.read(1 << 20):
        step = len(EMPTY_BLOCK) if EMPTY_BLOCK in chunk else len(chunk)
        for start in range(0, len(chunk), step):
            if (block := chunk[start : start + step]) == EMPTY_BLOCK:
                target.seek(step, os.SEEK_CUR)
            else:
                target.write(block)
    target.truncate()


def _data_bytes(descriptor: int) -> int:
    """Count the bytes that are not in holes.

    A file system that compresses also uses few blocks, but reports no holes.
    """
    total = 0
    end = 0
    try:
        while True:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            total += end - start
    except OSError:
        os.lseek(descriptor, 0, os.SEEK_SET)
        return total


def members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield an archive's members, in constant memory."""
    while member := tar.next():
        yield member
        tar.members.clear()  # type: ignore[attr-defined]


def unpack(
    tar: tarfile.TarFile,
    wanted: Iterator[tarfile.TarInfo],
    root: Path,
    keeps_owner: Callable[[tarfile.TarInfo], bool],
) -> None:
    """Extract members into `root`, which is empty and closed to other users. Raises: BadInput, OSError."""

    def inside(name: str) -> Path:
        if name.startswith("/") or ".." in PurePosixPath(name).parts or "\0" in name:
            raise BadInput(f"{name[:200]!a} leads out of the home")
        return root / name

    def settle(path: Path, member: tarfile.TarInfo) -> None:
        if keeps_owner(member):
            os.lchown(path, member.uid, member.gid)
        if not member.issym():
            path.chmod(_kept_mode(member.mode, member.type))
        os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)

    links = []
    for member in wanted:
        path = inside(member.name)
        if not path.parent.is_dir():
            raise BadInput(f"{member.name[:200]!a} is not in a folder")
        if member.isdir():
            path.mkdir()
            settle(path, member)
        elif member.islnk():
            os.link(inside(member.linkname), path)
        elif member.issym():
            links.append((path, member))
        elif member.isreg() and (content := tar.extractfile(member)):
            with path.open("xb") as file:
                _copy_with_holes(content, file)
            settle(path, member)
    for path, member in links:
        path.symlink_to(member.linkname)
        settle(path, member)
