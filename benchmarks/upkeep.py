"""Backing up, restoring, upgrading and monitoring a home with a long past."""

import random
import sqlite3
from contextlib import closing

from appliance.cli.client import Client
from benchmarks.history import add_attempts
from benchmarks.timing import Figures, spread, timed
from tests.support.appliance import Appliance, write_files

EVENTS, FILES = 200_000, 10_000


def upkeep(appliance: Appliance) -> Figures:
    run, rng = appliance.run(appliance.scripted("try 1")), random.Random(0)
    add_attempts(appliance, run, range(EVENTS // 2))
    files = {f"{number % 100}/{number}": rng.randbytes(5000).hex() for number in range(FILES)}
    write_files(appliance.home.volumes / f"{run}.agent-1/work", files)
    with closing(sqlite3.connect(appliance.home.ledger / "ledger.db")) as database:
        database.execute("DROP TABLE shape")
    yield f"a start that upgrades {EVENTS:,} events", f"{timed(appliance.start):.1f} s"

    backup, restored = appliance.folder / "backup", Appliance(appliance.folder / "restored")
    seconds = timed(lambda: appliance.cli("backup", backup))
    yield f"`appliance backup`, with {FILES:,} files of 10 KB", f"{seconds:.1f} s, {backup.stat().st_size / 1e6:.0f} MB"
    yield "`appliance restore`, which verifies", f"{timed(lambda: restored.cli('restore', backup)):.1f} s"
    yield "`appliance gc`, of those files", f"{timed(lambda: appliance.cli('gc', '--older-than=1s')):.2f} s"
    client = Client(appliance.home)
    for path in ("health", "metrics"):
        yield f"GET /v1/{path}", spread([timed(lambda: client.open("GET", path).read()) for _ in range(30)])  # noqa: B023
