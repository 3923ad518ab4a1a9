"""Where skills come from. No link is followed, and nothing is read that is not part of a skill."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from appliance.errors import BadInput
from appliance.home import Home
from appliance.tasks.seed import NEVER_SEEDED
from graders import archive

MAX_FILES = 200_000
MAX_BYTES = 1 << 30
SPECIAL = 0
"""The mode of whatever is neither a file nor a link."""


@dataclass(frozen=True)
class Source:
    label: str
    """How messages name it."""
    folder: str | None
    """The folder's own name, if the source is a folder that has one."""
    files: Mapping[str, tuple[int, int]]
    """Git's mode and the size, by path."""
    read: Callable[[str], bytes]


def of_entries(label: str, entries: Iterable[archive.Entry], below: str = "") -> Source:
    prefix = f"{below}/" if below else ""
    kept = {
        entry.path.removeprefix(prefix): entry
        for entry in entries
        if entry.path.startswith(prefix) and set(NEVER_SEEDED).isdisjoint(entry.path.split("/"))
    }
    files = {path: (entry.mode, len(entry.content)) for path, entry in kept.items()}
    return Source(f"{label}/{below}".rstrip("/"), None, files, lambda path: kept[path].content)


def of_folder(root: Path) -> Source:
    files: dict[str, tuple[int, int]] = {}
    waiting = [""]
    seen = 0
    try:
        while waiting:
            prefix = waiting.pop()
            with os.scandir(f"{root}/{prefix}") as listing:
                for entry in listing:
                    seen += 1
                    if seen > MAX_FILES:
                        raise BadInput(f"{root} holds more than {MAX_FILES} files and folders")
                    if entry.name in NEVER_SEEDED:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{prefix}{entry.name}/")
                    else:
                        status = entry.stat(follow_symlinks=False)
                        files[prefix + entry.name] = _mode(status.st_mode), status.st_size
    except OSError as error:
        raise BadInput(f"{str(error.filename).rstrip('/')}: {error.strerror}") from None

    def read(path: str) -> bytes:
        try:
            with open(os.open(f"{root}/{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
                return file.readall()
        except OSError as error:
            raise BadInput(f"{root}/{path}: {error.strerror}") from None

    return Source(str(root), root.name, files, read)


def files_in(folder: Path) -> list[archive.Entry]:
    source = of_folder(folder)
    return [archive.Entry(path, mode, source.read(path)) for path, (mode, _) in sorted(source.files.items())]


def _mode(mode: int) -> int:
    if stat.S_ISREG(mode):
        return archive.EXECUTABLE if mode & 0o100 else archive.FILE
    return archive.LINK if stat.S_ISLNK(mode) else SPECIAL


def outside(home: Home, path: Path | str) -> Path:
    """Resolve `path`, and refuse one in the home, which has the keys and folders that sandboxes write."""
    try:
        resolved = Path(os.path.realpath(path, strict=True))
    except (OSError, ValueError) as error:
        raise BadInput(f"{str(path)[:300]!r}: {getattr(error, 'strerror', 'this is not a path')}") from None
    if resolved.is_relative_to(home.root):
        raise BadInput(f"{path} is inside the appliance's home, from which nothing is taken")
    return resolved


def unpacked(received: Path, max_files: int) -> list[archive.Entry]:
    """Return the files that a sandbox sent, as `guest/bundle.py` packs them."""
    entries: list[archive.Entry] = []
    left = received.stat().st_size
    with received.open("rb") as file:
        while left:
            if left < archive.HEADER.size:
                raise BadInput("the files were cut short")
            name_size, mode, size = archive.HEADER.unpack(file.read(archive.HEADER.size))
            left -= archive.HEADER.size + name_size + size
            if left < 0:
                raise BadInput("the files were cut short")
            if len(entries) == max_files:
                raise BadInput(f"this is more than {max_files} files")
            entries.append(archive.Entry(os.fsdecode(file.read(name_size)), mode, file.read(size)))
    return entries
