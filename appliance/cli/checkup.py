"""`appliance doctor`: what the host needs, and then the conformance checks."""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from appliance.cli import output, prerequisites
from appliance.cli.client import Client
from appliance.cli.process import start_detached, stop_supervisor
from appliance.home import Home
from sandbox import sockets


@contextmanager
def _supervisor(home: Home, engine: str) -> Iterator[Client]:
    """Yield a client of the running supervisor, or of a temporary one: starting the real one would resume its runs."""
    if sockets.answers(home.socket):
        yield Client(home)
        return
    with tempfile.TemporaryDirectory(prefix="appliance-doctor-") as folder:
        own = Home(Path(folder))
        output.note("No supervisor is running, so a temporary one is used. It knows nothing of your host policy.")
        start_detached(own, ["--engine", engine], ends_with_parent=True)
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
    checks = [_as_check(need) for need in prerequisites.to_launch(engine, home)]
    notes = [
        {"finding": f"It cannot build images until {need.claim}", "remedy": need.remedy}
        for need in prerequisites.to_build_images()
        if not need.is_met
    ]
    found: dict[str, Any] = {}
    if all(check["passed"] for check in checks):
        with _supervisor(home, engine) as client:
            found = client.job("POST", "doctor", body=policy, on_message=show)
        show({"progress": " "})
    checks += found.pop("checks", [])
    notes += found.pop("notes", [])
    is_ok = all(check["passed"] for check in checks)
    found = {"host": os.uname().nodename, "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", **found}
    if as_json:
        output.emit(found | {"ok": is_ok, "checks": checks, "notes": notes})
    else:
        _print(found, checks, notes)
    return is_ok


def _as_check(need: prerequisites.Prerequisite) -> dict[str, Any]:
    check = {"promise": "host", "check": need.claim, "passed": need.is_met, "problem": None, "remedy": None}
    return check if need.is_met else check | {"problem": "this host does not meet that", "remedy": need.remedy}


def _print(found: dict[str, Any], checks: list[dict[str, Any]], notes: list[dict[str, str]]) -> None:
    output.fields(found)
    output.say()
    rows = [check | {"result": "pass" if check["passed"] else "FAIL"} for check in checks]
    output.table(rows, ("promise", "check", "result"))
    failures: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # one cause often fails many checks
    for check in checks:
        if not check["passed"]:
            failures[check["problem"], check["remedy"]].append(check["check"])
    for (problem, remedy), claims in failures.items():
        others = f" (and {len(claims) - 1} more)" if len(claims) > 1 else ""
        output.say()
        output.fields({"failed": claims[0] + others, "found": problem, "remedy": remedy})
    for note in notes:
        output.say()
        output.fields({"note": note["finding"], "remedy": note["remedy"]})
    failed = sum(map(len, failures.values()))
    output.say(f"\n{len(checks) - failed} passed, {failed} failed.")
