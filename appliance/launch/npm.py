"""Adds the packages of an npm lock file to a root file system.

The host's npm only downloads, so that its registry, login and proxy are used. Which packages are taken, and where each
file goes, is decided here from the lock file. So the result is the same whatever npm's version and other settings are.
"""

import asyncio
import base64
import hashlib
import os
import shutil
import signal
import subprocess
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any

from appliance.errors import Failure
from appliance.launch.debian import ALTERNATIVE

CPUS = {"x86_64": "x64", "aarch64": "arm64"}
MODULES = "node_modules/"
DOWNLOADERS = 4
DOWNLOAD_SECONDS = 1800


@dataclass(frozen=True)
class Package:
    folder: str
    """Where the lock file puts the package, such as `node_modules/a/node_modules/b`."""
    release: str
    """The package's name and version, as npm takes them."""
    integrity: str


def _suits(allowed: Sequence[str] | None, ours: str) -> bool:
    """Read an `os`, `cpu` or `libc` list, in which `!name` rules one out."""
    if not allowed:
        return True
    if f"!{ours}" in allowed:
        return False
    return ours in allowed or all(each.startswith("!") for each in allowed)


def select(lock: Mapping[str, Any], machine: str, without: Collection[str] = ()) -> list[Package]:
    """Return the lock file's packages that run on Linux with glibc, on this kind of processor."""
    platform = {"os": "linux", "cpu": CPUS.get(machine, machine), "libc": "glibc"}
    packages = []
    for folder, entry in lock["packages"].items():
        name = folder.rpartition(MODULES)[2]
        if name and name not in without and all(_suits(entry.get(key), ours) for key, ours in platform.items()):
            packages.append(Package(folder, f"{entry.get('name', name)}@{entry['version']}", entry["integrity"]))
    return packages


async def download(packages: Sequence[Package], scratch: Path) -> dict[Package, Path]:
    """Return each package's archive, checked against the lock file's hash. No package's code runs."""
    if not shutil.which("npm"):
        raise Failure(f"building a harness's image needs npm on the host; install it, {ALTERNATIVE}")
    releases = sorted({package.release for package in packages})
    folders = [scratch / str(number) for number in range(min(DOWNLOADERS, len(releases)))]
    try:
        async with asyncio.timeout(DOWNLOAD_SECONDS), asyncio.TaskGroup() as group:
            for number, folder in enumerate(folders):
                group.create_task(_pack(releases[number :: len(folders)], folder))
    except TimeoutError:
        raise Failure(f"npm did not finish its downloads within {DOWNLOAD_SECONDS} s") from None
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    by_hash = await asyncio.to_thread(lambda: {_integrity(path): path for path in scratch.glob("*/*.tgz")})
    for package in packages:
        if package.integrity not in by_hash:
            raise Failure(f"what npm's registry gave for {package.release} does not match the lock file's hash")
    return {package: by_hash[package.integrity] for package in packages}


async def _pack(releases: Sequence[str], folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "package.json").write_text("{}")  # or npm looks for a project, and its settings, in the folders above
    settings = {
        "ignore-scripts": "true",
        "dry-run": "false",
        "offline": "false",
        "update-notifier": "false",
        "loglevel": "error",
        "pack-destination": folder,
        "cache": folder / "cache",  # a service cannot write to the one in its home
        "logs-dir": folder / "logs",
        "logs-max": 0,
    }
    process = await asyncio.create_subprocess_exec(
        "npm",
        "pack",
        *(f"--{name}={value}" for name, value in settings.items()),
        *releases,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        _, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        reason = complaint.decode(errors="replace")[:1500]
        raise Failure(f"npm could not download a harness; check the host's registry and proxy settings:\n{reason}")


def _integrity(archive: Path) -> str:
    with archive.open("rb") as file:
        return "sha512-" + base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()


def install(root: Path, place: str, archives: Mapping[Package, Path], programs: Mapping[str, str]) -> None:
    """Append the packages to the archive `root`, below `place`, and put `programs` on the PATH.

    Each program is a name and a pattern for its one file below node_modules.
    """
    found: dict[str, list[str]] = {program: [] for program in programs}
    present = set(PurePosixPath(place).parents)  # engines refuse an archive that has a path twice
    with tarfile.open(root, "a") as tar:
        for path, member, content in _files(archives):
            target = place / path
            if target in present:  # some packages hold a file as both `a` and `./a`
                continue
            for folder in reversed(target.parents):
                if folder not in present:
                    tar.addfile(_entry(folder, tarfile.DIRTYPE, 0o755))
            present.update([target, *target.parents])
            names = [name for name, pattern in programs.items() if fnmatchcase(str(path), MODULES + pattern)]
            for name in names:
                found[name].append(f"/{target}")
            entry = _entry(target, tarfile.REGTYPE, 0o755 if names or member.mode & 0o111 else 0o644)
            entry.size = member.size
            tar.addfile(entry, content)
        for program, paths in found.items():
            if len(paths) != 1:
                raise Failure(f"{program} needs exactly one build for this machine, and npm has {paths or 'none'}")
            link = _entry(PurePosixPath("usr/local/bin", program), tarfile.SYMTYPE, 0o777)
            link.linkname = paths[0]
            tar.addfile(link)


def _files(archives: Mapping[Package, Path]) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each regular file, with its path from node_modules on. npm skips links too."""
    for package, archive in archives.items():
        with tarfile.open(archive, "r:gz") as source:
            for member in source:
                if member.isfile():
                    path = PurePosixPath(package.folder, *PurePosixPath(member.name).parts[1:])
                    yield path, member, source.extractfile(member)


def _entry(path: PurePosixPath, kind: bytes, mode: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(str(path))
    entry.type = kind
    entry.mode = mode
    return entry
