"""What a host needs before any sandbox can start, and what it needs only to build images."""

import os
import shutil
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from appliance.home import Home, user_name

MIN_FREE_BYTES = 1 << 30
CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = {"cpu", "memory", "pids"}
DELEGATE = (
    "put `[Service]` and `Delegate=cpu memory pids` in /etc/systemd/system/user@.service.d/delegate.conf, "
    "run `systemctl daemon-reload`, and log in again as this user (not with su or sudo)"
)


@dataclass(frozen=True)
class Prerequisite:
    claim: str
    is_met: bool
    remedy: str


def _program(name: str, package: str, otherwise: str = "") -> Prerequisite:
    found = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    return Prerequisite(
        f"{name} is installed", found is not None, f"install the package {package}, or put it on the PATH{otherwise}"
    )


def to_launch(engine: str, home: Home) -> list[Prerequisite]:
    engine_programs = {"podman": "podman", "runc": "runc"} if engine == "podman" else {"docker": "docker.io"}
    programs = engine_programs | {"setpriv": "util-linux", "nsenter": "util-linux", "find": "findutils"}
    existing = next(filter(Path.exists, (home.root, *home.root.parents)))
    is_closed = existing != home.root or not existing.stat().st_mode & 0o077
    return [
        *(_program(name, package) for name, package in programs.items()),
        *(_without_root() if engine == "podman" and os.geteuid() != 0 else ()),
        Prerequisite(
            "the processor is x86-64 or ARM64", os.uname().machine in ("x86_64", "aarch64"), "use another host"
        ),
        Prerequisite("SQLite is 3.38 or later", sqlite3.sqlite_version_info >= (3, 38), "use a newer build of Python"),
        Prerequisite("the home has 1 GiB free", shutil.disk_usage(existing).free > MIN_FREE_BYTES, "free some space"),
        Prerequisite("the home is closed to other users", is_closed, f"chmod 700 {home.root}"),
    ]


def _without_root() -> list[Prerequisite]:
    uid = os.geteuid()
    user = user_name(uid)
    ranges = Path("/etc/subuid")
    has_ids = ranges.exists() and any(line.split(":")[0] in (user, str(uid)) for line in ranges.read_text().split())
    delegated = CGROUPS / f"user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers"
    return [
        _program("newuidmap", "uidmap"),
        Prerequisite(
            "this user has subordinate ids",
            has_ids,
            f"as root, run `usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {user}`",
        ),
        Prerequisite(
            "the host uses cgroup v2", (CGROUPS / "cgroup.controllers").exists(), "run as root, or boot with cgroup v2"
        ),
        Prerequisite(
            "this user may set resource limits",
            delegated.exists() and set(delegated.read_text().split()) >= CONTROLLERS,
            DELEGATE,
        ),
        Prerequisite(
            "this user has a session bus",
            Path(f"/run/user/{uid}/bus").exists(),
            "install the package dbus-user-session, and log in again as this user (not with su or sudo)",
        ),
    ]


def to_build_images() -> list[Prerequisite]:
    otherwise = "; or bring your own images with `appliance image build NAME --base IMAGE`"
    return [_program("mmdebstrap", "mmdebstrap", otherwise), _program("npm", "npm", otherwise)]
