"""Frees disk space. It never touches the ledger, or the commits, graders and stored skills that events name."""

import asyncio
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from appliance.errors import Failure
from appliance.ids import new_id
from appliance.launch.controls import EVERYTHING
from appliance.ledger.queries import has_events
from appliance.ledger.writer import Fact, timestamp
from appliance.parts import Parts
from appliance.work import retention
from appliance.work.driver import Garbage
from appliance.work.events import GarbageCollected
from sandbox import packing

TRASH_PREFIX = ".collected-"


def _entries(folder: Path) -> Iterator[tuple[Path, float]]:
    """Yield each entry of a folder, with the time of its last change."""
    for path in sorted(folder.glob("*")):
        with suppress(FileNotFoundError):
            yield path, path.lstat().st_mtime


class Collector:
    def __init__(self, parts: Parts, *, is_rootless_podman: bool) -> None:
        self._home = parts.home
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._launcher = parts.launcher
        self._storage = parts.volumes
        self._work = parts.work
        self._enter = ["podman", "unshare"] if is_rootless_podman else []
        self._started = time.time()
        self._one_at_a_time = asyncio.Lock()

    async def collect(self, age: int, actor: str, *, dry_run: bool, is_busy: Callable[[], bool]) -> list[Garbage]:
        """Remove and return the garbage.

        `is_busy` says whether a job is under way, which may be about to use an environment.
        """
        async with self._one_at_a_time:
            retention.check_no_hold(self._ledger, "collected")
            before = time.time() - age
            garbage = await self._collect_folders(before, actor, dry_run, is_busy)
            for work in self._work.listing():
                if pruned := await self._work.drivers[work.kind].prune(work, before, actor, dry_run=dry_run):
                    garbage.append(pruned)
            return garbage

    async def _collect_folders(
        self, before: float, actor: str, dry_run: bool, is_busy: Callable[[], bool]
    ) -> list[Garbage]:
        volumes = self._storage
        if not dry_run:
            await volumes.unmount_unused([path for path, _ in self._volumes(before, is_busy())])
        found = {
            path: why for path, why in self._volumes(before, is_busy()) if dry_run or not volumes.is_busy(path)
        } | dict(self._unreferenced(before))
        garbage = [Garbage(str(path.relative_to(self._home.root)), why) for path, why in found.items()]
        if dry_run or not found:
            return await self._measure(garbage, list(found))
        # With no wait since they were found, so that nothing can have resumed in them.
        recorded = self._ledger.append(Fact(GarbageCollected(paths=[each.path for each in garbage]), actor))
        trashed = [path.rename(path.with_name(new_id(TRASH_PREFIX[:-1]))) for path in found]
        await self._measure(garbage, trashed)
        for path in trashed:
            if (done := await self._run("rm", "-rf", "--one-file-system", path)).returncode:
                raise Failure(f"{path} could not be removed: {done.stderr[-300:].decode(errors='replace')}")
        await recorded
        return garbage

    def _halted(self) -> set[str]:
        return {scope.partition("/")[0] for scope in self._controls.halts}

    def _volumes(self, before: float, is_busy: bool) -> Iterator[tuple[Path, str]]:
        ledger = self._ledger
        cutoff = timestamp(datetime.fromtimestamp(before, UTC))
        ended: dict[str, str | None] = {}
        for each in self._work.listing():
            ended |= self._work.drivers[each.kind].volumes_ended(each)
        halted = self._halted()
        is_idle = not is_busy and not self._launcher.sessions and all(ended.values())
        built = {row["value"] for row in ledger.rows("SELECT value FROM settings WHERE name GLOB 'environment/*'")}
        for path, made in _entries(self._home.volumes):
            words = path.name.split(".")
            work = next((name for name in (words[0], ".".join(words[:2])) if name in ended), None)
            if path.name.startswith((packing.DRAFT, packing.RETIRED)):  # `Volumes` removes these when it is safe
                continue
            if path.name.startswith(TRASH_PREFIX) or (path.name.startswith(".") and made < self._started):
                yield path, "left by a crash"
            elif halted & {EVERYTHING, words[0]}:  # halted work's volumes are kept as evidence
                continue
            elif work and (when := ended[work]) and when < cutoff:
                yield path, f"its work ended on {when[:10]}"
            elif path.name in built and is_idle and made < before:
                yield path, "an environment, which is built again when needed"
            elif path.name.startswith("environment-") and path.name not in built and made < self._started:
                yield path, "left by a crash"

    def _unreferenced(self, before: float) -> Iterator[tuple[Path, str]]:
        """Yield folders that no event names. One made since this supervisor started may yet get its event."""
        home = self._home
        ledger = self._ledger
        for folder in (*home.work_folders(), home.skills):
            for path, made in _entries(folder):
                is_skill = folder == home.skills and not path.name.startswith(".")
                is_named = is_skill or has_events(ledger, path.name)
                if path.name.startswith(TRASH_PREFIX) or (not is_named and made < min(before, self._started)):
                    yield path, "no event names it"

    async def _measure(self, garbage: list[Garbage], paths: Sequence[Path]) -> list[Garbage]:
        for each, path in zip(garbage, paths, strict=True):
            sizes = (await self._run("du", "-sx", "--block-size=1", path)).stdout.split()
            each.bytes = int(sizes[0]) if sizes else 0
        return garbage

    async def _run(self, *argv: str | Path) -> subprocess.CompletedProcess[bytes]:
        """Run `du` or `rm`, which follow no link and survive any depth.

        Without root they need the engine's user namespace.
        """
        return await asyncio.to_thread(subprocess.run, [*self._enter, *argv], capture_output=True)
