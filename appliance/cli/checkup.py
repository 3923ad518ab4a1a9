"""`appliance doctor`: what the host needs, and then the conformance checks."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from appliance.cli import output
from appliance.cli.client import Client
from appliance.cli.host import start_detached, stop_supervisor
from appliance.home import Home
from sandbox import sockets

MIN_FREE_BYTES = 1 << 30


def prerequisites(engine: str, home: Home) -> list[dict[str, Any]]:
    def installed(program: str) -> tuple[str, bool, str]:
        found = shutil.which(program, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
        return f"{program} is installed", bool(found), "install it with your system's package manager"

    existing = next(filter(Path.exists, (home.root, *home.root.parents)))
    unified = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    checks = [
        *map(installed, ("podman", "runc", "setpriv", "find") if engine == "podman" else ("docker", "setpriv", "find")),
        ("the processor is x86-64 or ARM64", os.uname().machine in ("x86_64", "aarch64"), "no other is supported"),
        (
            "resource limits can be set",
            os.geteuid() == 0 or unified or engine == "docker",
            "run as root, or boot with cgroup v2",
        ),
        ("SQLite is 3.38 or later", sqlite3.sqlite_version_info >= (3, 38), "use a newer build of Python"),
        ("the home has 1 GiB free", shutil.disk_usage(existing).free > MIN_FREE_BYTES, "free some space"),
        (
            "the home is closed to other users",
            existing != home.root or not existing.stat().st_mode & 0o077,
            f"chmod 700 {home.root}",
        ),
    ]
    return [
        {"promise": "host", "check": claim, "passed": passed, "problem": None if passed else remedy}
        for claim, passed, remedy in checks
    ]


@contextmanager
def _supervisor(home: Home, engine: str) -> Iterator[Client]:
    """The running one, or else one of our own: starting the real one would resume its runs."""
    if sockets.answers(home.socket):
        yield Client(home)
        return
    with tempfile.TemporaryDirectory(prefix="appliance-doctor-") as folder:
        own = Home(Path(folder))
        output.note("No supervisor is running, so a temporary one is used. It knows nothing of your host policy.")
        start_detached(own, ["--engine", engine], mortal=True)
        try:
            yield Client(own)
        finally:
            stop_supervisor(own)


def run(policy: dict[str, str | None], engine: str, as_json: bool) -> bool:
    def show(message: dict[str, Any]) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{output.cell(message['progress'], 78)}", end="\r", file=sys.stderr, flush=True)

    home = Home()
    if sockets.answers(home.socket):
        engine = Client(home).ask("GET", "status")["engine"]
    checks, found = prerequisites(engine, home), {}
    if all(check["passed"] for check in checks):
        with _supervisor(home, engine) as client:
            found = client.job("POST", "doctor", body=policy, on_message=show)
        show({"progress": " "})
    checks += found.pop("checks", [])
    failed = sum(not check["passed"] for check in checks)
    found = {"host": os.uname().nodename, "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", **found}
    if as_json:
        output.emit(found | {"ok": not failed, "checks": checks})
    else:
        output.fields(found)
        output.say()
        rows = [check | {"result": "pass" if check["passed"] else f"FAIL: {check['problem']}"} for check in checks]
        output.table(rows, ("promise", "check", "result"), width=600)
        output.say(f"\n{len(checks) - failed} passed, {failed} failed.")
    return not failed
