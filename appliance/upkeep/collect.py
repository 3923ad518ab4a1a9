"""Frees disk space. It never touches the ledger, or the commits, graders and stored skills that events name."""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from appliance import workers
from appliance.errors import Failure
from appliance.home import Home
from appliance.ids import new_id
from appliance.launch.controls import EVERYTHING
from appliance.launch.launcher import Launcher
from appliance.ledger.writer import Fact, timestamp
from appliance.repos.store import STORE
from appliance.upkeep import prune
from sandbox import packing

DOOMED = ".collected-"
OBJECTS_AT_ONCE = 200
ENDINGS = """SELECT id, ended FROM runs UNION ALL SELECT id, ended FROM asks UNION ALL SELECT id, ended FROM workflows
    UNION ALL SELECT swarm || '.' || id, (SELECT CAST(line AS TEXT) ->> 'time' FROM events
        WHERE seq = frontier AND status != 'open') FROM forks"""
"""By the start of its volumes' names, when each piece of work ended. A swarm's own never does."""


@dataclass
class Garbage:
    path: str
    """Within the home."""
    why: str
    bytes: int = 0


def _entries(folder: Path) -> Iterator[tuple[Path, float]]:
    """Each with the time of its last change."""
    for path in sorted(folder.glob("*")):
        with suppress(FileNotFoundError):
            yield path, path.lstat().st_mtime


class Collector:
    def __init__(self, home: Home, launcher: Launcher) -> None:
        self._home, self._launcher, self._ledger = home, launcher, launcher.ledger
        self._started = time.time()
        self._one_at_a_time = asyncio.Lock()

    async def collect(self, age: int, actor: str, *, dry_run: bool, is_busy: Callable[[], bool]) -> list[Garbage]:
        """`is_busy` says whether a job is under way, which may be about to use an environment."""
        async with self._one_at_a_time:
            if (reason := self._ledger.setting("hold")) is not None:
                raise Failure(
                    f"nothing can be collected under a hold ({reason}); `appliance audit hold --lift` ends it"
                )
            before = time.time() - age
            garbage = await self._collect_folders(before, actor, dry_run, is_busy)
            for row in list(self._ledger.rows("SELECT id FROM runs")):
                if pruned := await self._prune(row["id"], before, actor, dry_run):
                    garbage.append(pruned)
            return garbage

    async def _collect_folders(
        self, before: float, actor: str, dry_run: bool, is_busy: Callable[[], bool]
    ) -> list[Garbage]:
        volumes = self._launcher.volumes
        if not dry_run:
            await volumes.put_away([path for path, _ in self._volumes(before, is_busy())])
        found = {
            path: why for path, why in self._volumes(before, is_busy()) if dry_run or not volumes.is_busy(path)
        } | dict(self._strays(before))
        garbage = [Garbage(str(path.relative_to(self._home.root)), why) for path, why in found.items()]
        if dry_run or not found:
            return await self._measure(garbage, list(found))
        # With no wait since they were found, so that nothing can have resumed in them.
        recorded = self._ledger.append(Fact("garbage.collected", actor, {"paths": [g.path for g in garbage]}))
        doomed = [path.rename(path.with_name(new_id(DOOMED[:-1]))) for path in found]
        await self._measure(garbage, doomed)
        for path in doomed:
            if (done := await self._run("rm", "-rf", "--one-file-system", path)).returncode:
                raise Failure(f"{path} could not be removed: {done.stderr[-300:].decode(errors='replace')}")
        await recorded
        return garbage

    async def _prune(self, run: str, before: float, actor: str, dry_run: bool) -> Garbage | None:
        store, cutoff = self._home.runs / run / "git" / STORE, timestamp(datetime.fromtimestamp(before, UTC))

        def is_over() -> bool:
            """Asked again at each step, because it may be resumed or halted meanwhile."""
            has_ended = self._ledger.value("SELECT 1 FROM runs WHERE id = ? AND ended < ?", run, cutoff)
            return bool(has_ended) and not self._halted() & {EVERYTHING, run}

        if not is_over() or not store.exists():
            return None
        roots = prune.needed(self._ledger, run)
        sizes = await workers.run(prune.unreachable, store, roots, before, limits=workers.BULK)
        if not sizes or not is_over():
            return None
        garbage = Garbage(str(store.relative_to(self._home.root)), "earlier versions of notes, and refused commits")
        if dry_run:
            return replace(garbage, bytes=sum(sizes.values()))
        await self._ledger.append(Fact("garbage.collected", actor, {"paths": [garbage.path]}))
        names = list(sizes)
        while names and is_over():
            batch, names = names[:OBJECTS_AT_ONCE], names[OBJECTS_AT_ONCE:]
            await asyncio.to_thread(prune.remove, store, batch)
            garbage.bytes += sum(sizes[name] for name in batch)
        return garbage

    def _halted(self) -> set[str]:
        return {scope.partition("/")[0] for scope in self._launcher.controls.halts}

    def _volumes(self, before: float, is_busy: bool) -> Iterator[tuple[Path, str]]:
        ledger, cutoff = self._ledger, timestamp(datetime.fromtimestamp(before, UTC))
        ended = {row["id"]: row["ended"] for row in ledger.rows(ENDINGS)}
        halted = self._halted()
        is_idle = not is_busy and not self._launcher.sessions and all(ended.values())
        built = {row["value"] for row in ledger.rows("SELECT value FROM settings WHERE name GLOB 'environment/*'")}
        for path, made in _entries(self._home.volumes):
            words = path.name.split(".")
            work = next((name for name in (words[0], ".".join(words[:2])) if name in ended), None)
            if path.name.startswith((packing.DRAFT, packing.RETIRED)):  # `Volumes` removes these when it is safe
                continue
            if path.name.startswith(DOOMED) or (path.name.startswith(".") and made < self._started):
                yield path, "left by a crash"
            elif halted & {EVERYTHING, words[0]}:  # it is evidence
                continue
            elif work and ended[work] and ended[work] < cutoff:
                yield path, f"its work ended on {ended[work][:10]}"
            elif path.name in built and is_idle and made < before:
                yield path, "an environment, which is built again when needed"
            elif path.name.startswith("environment-") and path.name not in built and made < self._started:
                yield path, "left by a crash"

    def _strays(self, before: float) -> Iterator[tuple[Path, str]]:
        """Files are written before their event, so those of this supervisor's time may yet get one."""
        home, ledger = self._home, self._ledger
        for folder in (home.runs, home.swarms, home.workflows, home.skills):
            for path, made in _entries(folder):
                is_skill = folder == home.skills and not path.name.startswith(".")
                is_named = is_skill or ledger.value("SELECT 1 FROM events WHERE run = ? LIMIT 1", path.name)
                if path.name.startswith(DOOMED) or (not is_named and made < min(before, self._started)):
                    yield path, "no event names it"

    async def _measure(self, garbage: list[Garbage], paths: Sequence[Path]) -> list[Garbage]:
        for each, path in zip(garbage, paths, strict=True):
            sizes = (await self._run("du", "-sx", "--block-size=1", path)).stdout.split()
            each.bytes = int(sizes[0]) if sizes else 0
        return garbage

    async def _run(self, *argv: str | Path) -> subprocess.CompletedProcess[bytes]:
        """These programs follow no link and survive any depth. Without root they need the engine's user namespace."""
        enter = ["podman", "unshare"] if os.geteuid() and self._launcher.engine.name == "podman" else []
        return await asyncio.to_thread(subprocess.run, [*enter, *argv], capture_output=True)
