"""A home as one file, taken while it runs, and a new home from that file.

The order makes a backup look like a crash. Volumes come first, so that none is ahead of the ledger. What events
name comes last: it is written before its event and never changed, so all of it is there.
"""

import gzip
import hashlib
import os
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from appliance import kinds, lock
from appliance.errors import BadInput, Failure
from appliance.home import Home
from appliance.ledger.reader import DATABASE, Reader, begin_reading
from appliance.ledger.verify import verify_home
from appliance.ledger.writer import Ledger
from appliance.upkeep import archive
from sandbox import disks

NAMED_BY_EVENTS = (*kinds.folders(), "skills")
PARTS = ("volumes", "providers", "keys", *NAMED_BY_EVENTS, "ledger")
"""The folders of a home, in the order that a restore moves them in. The ledger, which makes it a home, is last."""
HARMLESS = ("lost+found", "supervisor.lock", "supervisor.log")
DAMAGE = (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, FileExistsError, ValueError, OverflowError)


@dataclass(frozen=True)
class Backup:
    sha256: str
    size: int
    events: int
    keys: bool
    volumes: bool
    left_out: list[str]


@dataclass(frozen=True)
class Restored:
    events: int
    origin: str
    key: str
    new_key: bool
    keyless_providers: list[str]


def take(home: Home, target: Path, *, keys: bool, volumes: bool, paused: archive.Pause) -> Backup:
    if not (home.ledger / DATABASE).exists():
        raise Failure(f"there is no ledger in {home.root} to back up")
    if os.path.lexists(target):
        raise BadInput(f"{target} exists, and a backup never overwrites anything; name a new file")
    if not target.parent.is_dir() or target.resolve().is_relative_to(home.root):
        raise BadInput(f"{target.parent} must be an existing folder outside the home")
    with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with gzip.open(draft, "wb", compresslevel=1) as file, tarfile.open(fileobj=file, mode="w|") as tar:
            packer = archive.Packer(tar, _may_be_link)
            if volumes:
                packer.add_volumes(home.volumes, "volumes", _is_worth_keeping, paused)
            events = _copy_ledger(home, Path(folder, "ledger"))
            packer.add(Path(folder, "ledger"), "ledger")
            if keys:
                packer.add(home.keys, "keys")
            packer.add(home.providers, "providers", lambda name: keys or name.endswith(".json"))
            for name in NAMED_BY_EVENTS:
                packer.add(home.root / name, name)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
            digest = hashlib.file_digest(written, "sha256").hexdigest()
        draft.rename(target)
    return Backup(digest, target.stat().st_size, events, keys, volumes, packer.left_out)


def _is_worth_keeping(volume: str) -> bool:
    return not volume.startswith(("environment-", "."))


def _copy_ledger(home: Home, folder: Path) -> int:
    folder.mkdir(0o700)
    try:
        with (
            closing(begin_reading(home.ledger / DATABASE)) as source,
            closing(sqlite3.connect(folder / DATABASE)) as copy,
        ):
            source.backup(copy)
            return int(copy.execute("SELECT max(seq) FROM events").fetchone()[0])
    except sqlite3.Error as error:
        raise Failure(f"the ledger could not be copied: {error}") from None


def restore(source: Path, home: Home, actor: str, trusted_key: str | None) -> Restored:
    """Make a new home from a backup. The home gets nothing unless the whole backup is valid."""
    if home.root.exists() and (present := sorted(set(os.listdir(home.root)) - set(HARMLESS))):
        raise BadInput(f"{home.root} holds {present[0]}; restore into a new home, named in APPLIANCE_HOME")
    home.create()
    with lock.hold(home), tempfile.TemporaryDirectory(prefix=".restore-", dir=home.root) as folder:
        draft = Home(Path(folder))
        try:
            with gzip.open(source) as file, tarfile.open(fileobj=file, mode="r|") as tar:
                archive.unpack(tar, _admitted(tar), draft.root, _is_in_volume)
                while file.read(1 << 20):  # the checksum is at the very end
                    pass
            if not (draft.ledger / DATABASE).is_file():
                raise BadInput("it has no ledger")
        except (*DAMAGE, BadInput) as error:
            raise BadInput(f"{source} is not a whole backup: {error}") from None
        stored = Reader.snapshot(draft.ledger)
        with closing(stored.database):
            if not (report := verify_home(stored, trusted_key)).ok:
                raise Failure(f"the ledger in {source} does not verify: {report.problem}")
            old_key = stored.public_key()
        with closing(Ledger(draft.ledger, draft.keys, restorer=actor)) as ledger:
            origin = ledger.checkpoint().partition("\n")[0]
            key = ledger.public_key()
        os.sync()
        for name in PARTS:
            if (draft.root / name).exists():
                (draft.root / name).rename(home.root / name)
    lacking = [path.stem for path in sorted(home.providers.glob("*.json")) if not path.with_suffix(".key").exists()]
    return Restored(report.events, origin, key, key != old_key, lacking)


def _may_be_link(name: str) -> bool:
    """Return whether a path is within what a sandbox mounts, where the host never follows a link."""
    return name.startswith("volumes/") and len(PurePosixPath(name).parts) > 3


def _is_disk(name: str) -> bool:
    """Return whether a path is a volume's disk image. The kernel must never mount one that someone else wrote."""
    parts = PurePosixPath(name).parts
    return parts[0] == "volumes" and parts[2:] == (disks.IMAGE,)


def _is_in_volume(member: tarfile.TarInfo) -> bool:
    return member.name.startswith("volumes/")


def _admitted(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the members to restore. Volumes are skipped without root, since they cannot be given their owners."""
    for member in archive.members(tar):
        part = member.name.partition("/")[0]
        if part not in PARTS or (member.issym() and not _may_be_link(member.name)) or _is_disk(member.name):
            raise BadInput(f"{member.name[:200]!a} does not belong in one")
        if part != "volumes" or os.geteuid() == 0:
            yield member
