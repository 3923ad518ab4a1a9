"""The ledger as commands read it: the supervisor's account opens the file, and any other asks the API."""

import json
import os
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from appliance.cli.client import Client, NotRunning
from appliance.errors import Failure
from appliance.gateway import calls
from appliance.home import Home, user_name
from appliance.ledger import export
from appliance.ledger.reader import Reader, Row
from appliance.runs import RUN
from appliance.runs import queries as run_queries
from appliance.work import queries as work_queries

if TYPE_CHECKING:
    from appliance.repos.store import Store

PAGE = 5000


class Records(Reader):
    """The ledger, with the queries of the packages above it that commands need."""

    def work(self, name: str) -> Row:
        return work_queries.named(self, name)

    def run(self, run: str) -> Row:
        return run_queries.run(self, run)

    def runs(self) -> list[Row]:
        return run_queries.runs(self)

    def agents(self, run: str) -> list[Row]:
        return run_queries.agents(self, run)

    def attempts(self, run: str, **filters: Any) -> list[Row]:
        return run_queries.attempts(self, run, **filters)

    def story_of(self, name: str) -> list[Row]:
        return run_queries.story(self, name)

    def calls(self, **filters: Any) -> Iterator[Row]:
        return calls.find(self, **filters)

    def count_without_bodies(self, **filters: Any) -> int:
        return calls.count_without_bodies(self, **filters)

    def usage(self, by: Sequence[str], **filters: Any) -> list[Row]:
        return calls.usage(self, by, **filters)


def open_ledger() -> Records:
    home = Home()
    if home.is_shared:
        return Remote(Client(home))
    ledger = Local.snapshot(home.ledger)
    ledger.home = home
    return ledger


def declare_read(home: Home, name: str) -> None:
    """Tell the supervisor that bodies are about to be taken from the file, or leave word for the next one."""
    try:
        Client(home).ask("POST", "reads", name=name)
    except NotRunning:
        from appliance.ledger.writer import timestamp

        with suppress(OSError), home.reads.open("a") as file:  # a copy on a read-only disk can still be examined
            print(timestamp(), f"operator/{user_name(os.geteuid())}", name, file=file)
            os.fchmod(file.fileno(), 0o644)  # root may be leaving this for another account


class Local(Records):
    home: Home
    _is_searching = False

    def blobs_of(self, subject: str) -> dict[str, bytes]:
        kept = super().blobs_of(subject)
        if kept and not self._is_searching:
            declare_read(self.home, subject)
        return kept

    def calls(self, *, grep: str | None = None, **filters: Any) -> Iterator[Row]:
        if grep is not None:  # one read, however many bodies it passes over
            declare_read(self.home, filters.get("call") or filters.get("run") or "*")
            self._is_searching = True
        return super().calls(grep=grep, **filters)


class Remote(Records):
    def __init__(self, client: Client) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        if name == "database":
            raise Failure("this command reads the ledger's file, so it needs the supervisor's own account")
        raise AttributeError(name)

    def _get(self, *path: str, **query: Any) -> Any:
        return self._client.ask("GET", *path, **query)

    def setting(self, name: str) -> str | None:
        if name != "host-policy":
            return super().setting(name)
        policy = self._get("policy")
        return json.dumps(policy) if policy else None

    def checkpoint(self) -> str:
        return str(self._get("checkpoint")["checkpoint"])

    def public_key(self) -> str:
        return str(self._get("checkpoint")["key"])

    def lines(self, *, run: str | None = None, kind: str | None = None) -> Iterator[bytes]:  # type: ignore[override]
        with closing(self._client.open("GET", "events", run=run, type=kind)) as response:
            yield from (line.removesuffix(b"\n") for line in response)

    def story_of(self, name: str) -> list[Row]:
        return list(self._get("things", name))

    def work(self, name: str) -> Row:
        return dict(self._get("work", name))

    def count_without_bodies(self, **filters: Any) -> int:
        return int(self._get("calls", "without-bodies", **filters))

    def run(self, run: str) -> Row:
        return dict(self._get("runs", run))

    def runs(self) -> list[Row]:
        listed = self._get("runs")
        for run in listed:
            del run["waiting"]  # which the ledger's file does not hold
        return list(listed)

    def agents(self, run: str) -> list[Row]:
        return list(self._get("runs", run, "agents"))

    def attempts(self, run: str, **filters: Any) -> list[Row]:
        return list(self._get("runs", run, "attempts", **filters))

    def calls(self, **filters: Any) -> Iterator[Row]:
        page = self._get("calls", limit=PAGE, **filters)
        yield from page
        while len(page) == PAGE:
            page = self._get("calls", limit=PAGE, after=page[-1]["seq"], **filters)
            yield from page

    def usage(self, by: Sequence[str], **filters: Any) -> list[Row]:
        return list(self._get("usage", by=",".join(by), **filters))

    def blobs_of(self, subject: str) -> dict[str, bytes]:
        return {label: b64decode(text) for label, text in self._get("bodies", subject).items()}


def export_to(home: Home, folder: Path, *, bodies: bool) -> int:
    """Return the number of events."""

    def parts() -> Iterator[export.Part]:
        if not home.is_shared:
            if bodies:
                declare_read(home, "*")
            yield from export.parts(Reader.snapshot(home.ledger), bodies=bodies)
            return
        for line in Client(home).lines("GET", "export", bodies=bodies):
            yield line["file"], b64decode(line["piece"])
            if line["file"] == export.CHECKPOINT:
                return

    return export.write(parts(), folder, bodies=bodies)


@contextmanager
def store_of(home: Home, run: str, attempt: str) -> Iterator["Store"]:
    """Yield a store that holds this attempt and its history."""
    from tempfile import TemporaryDirectory

    import pygit2

    from appliance.repos.store import STORE, Store

    if not home.is_shared:
        work_queries.check_has_files(open_ledger().work(run))
        declare_read(home, attempt)
        yield Store(home.folder_of(RUN, run) / "git")
        return
    with TemporaryDirectory() as folder:
        pygit2.init_repository(Path(folder, STORE), bare=True)
        for name, text in Client(home).ask("GET", "attempts", attempt, "pack").items():
            Path(folder, STORE, "objects/pack", name).write_bytes(b64decode(text))
        yield Store(Path(folder))
