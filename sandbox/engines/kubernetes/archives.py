"""Files on their way to a pod, as tar archives whose paths are those in the sandbox."""

import asyncio
import io
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import IO

from sandbox import guest
from sandbox.spec import Mount

MAX_KEPT = 16


@cache
def guest_code() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in Path(guest.__file__).parent.glob("*.py"):
            archive.write(path, f"guest/{path.name}")
    return buffer.getvalue()


def _readable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Make a member readable by all. Links stay links, and devices and pipes are left out."""
    member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    member.mtime = int(member.mtime)
    member.uid = 0
    member.gid = 0
    member.uname = ""
    member.gname = ""
    return None if member.isdev() else member


def pack(files: Mapping[str, Path | bytes], folder: Path, *, compressed: bool = False) -> IO[bytes]:
    """Write a tar archive to a file with no name, so that it goes with its last reader. This blocks."""
    tar_file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with tarfile.open(fileobj=tar_file, mode="w:gz", compresslevel=int(compressed)) as tar:
        for target, source in files.items():
            if isinstance(source, Path):
                tar.add(source, target, filter=_readable)
            else:
                member = tarfile.TarInfo(target.lstrip("/"))
                member.size = len(source)
                tar.addfile(member, io.BytesIO(source))
    tar_file.flush()
    return tar_file


class MountArchives:
    """A cache of read-only mounts as archives. They never change, so each is packed once for all pods."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept: dict[Mount, IO[bytes]] = {}
        self._packing = asyncio.Lock()

    async def of(self, mount: Mount) -> IO[bytes]:
        async with self._packing:
            if not (tar_file := self._kept.pop(mount, None)):
                files = {f"{mount.target}/{path.name}": path for path in mount.source.iterdir()}
                tar_file = await asyncio.to_thread(pack, files, self.folder, compressed=True)
            self._kept = dict([*self._kept.items(), (mount, tar_file)][-MAX_KEPT:])
            return tar_file
