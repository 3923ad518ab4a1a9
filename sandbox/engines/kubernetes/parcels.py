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
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in Path(guest.__file__).parent.glob("*.py"):
            archive.write(path, f"guest/{path.name}")
    return buffer.getvalue()


def _readable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Links stay links. What is neither a link, a file nor a folder stays behind."""
    member.mode, member.mtime = 0o755 if member.isdir() or member.mode & 0o100 else 0o644, int(member.mtime)
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.isdev() else member


def pack(files: Mapping[str, Path | bytes], folder: Path, *, compressed: bool = False) -> IO[bytes]:
    """A file with no name, so that it goes with its last reader. This blocks."""
    parcel = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with tarfile.open(fileobj=parcel, mode="w:gz", compresslevel=int(compressed)) as tar:
        for target, source in files.items():
            if isinstance(source, Path):
                tar.add(source, target, filter=_readable)
            else:
                (member := tarfile.TarInfo(target.lstrip("/"))).size = len(source)
                tar.addfile(member, io.BytesIO(source))
    parcel.flush()
    return parcel


class Parcels:
    """What is mounted read-only never changes, so it is packed once for all the pods that need it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept: dict[Mount, IO[bytes]] = {}
        self._packing = asyncio.Lock()

    async def of(self, mount: Mount) -> IO[bytes]:
        async with self._packing:
            if not (parcel := self._kept.pop(mount, None)):
                files = {f"{mount.target}/{path.name}": path for path in mount.source.iterdir()}
                parcel = await asyncio.to_thread(pack, files, self.folder, compressed=True)
            self._kept = dict([*self._kept.items(), (mount, parcel)][-MAX_KEPT:])
            return parcel
