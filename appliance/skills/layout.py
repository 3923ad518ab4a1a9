"""Skills on disk: one folder for each version, and one of hard links for each selection that is mounted."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from appliance import workers
from appliance.skills import router
from appliance.skills.graphs import ROUTER, Graph
from appliance.skills.selection import Selection
from graders import archive
from sandbox import trees

TARGET = "/skills"


def keep(folder: Path, staging: Path, digests: Iterable[str]) -> None:
    """Move staged versions into `folder`, syncing before and after so that each is whole or absent."""
    new = {digest for digest in digests if not (folder / digest).exists()}
    trees.sync_file_system(trees.make_folder(folder))
    for digest in new:
        os.rename(f"{staging}/{digest}", f"{folder}/{digest}")
    trees.sync_file_system(folder)


def build(folder: Path, in_use: set[str], selection: Selection, versions: Path, own: Graph) -> None:
    for old in trees.make_folder(folder).iterdir():
        if old.name not in in_use:
            shutil.rmtree(old)
    with trees.building(folder / selection.id) as draft:
        for name, skill in selection.skills.items():
            if skill == own.skill:
                archive.unpack(own.files, f"{draft}/{name}")
            else:
                _link(f"{versions}/{skill.digest}", f"{draft}/{name}")
        if selection.routed:
            for path, text in router.pages(selection.skills.values(), TARGET).items():
                trees.write(draft / ROUTER / path, text.encode())


def _link(source: str, target: str) -> None:
    os.mkdir(target)
    with os.scandir(source) as listing:
        for entry in listing:
            if entry.is_dir():
                _link(entry.path, f"{target}/{entry.name}")
            else:
                os.link(entry.path, f"{target}/{entry.name}")


class SelectionFolders:
    """The folders that turns mount. Each stays as it is until its turn ends, whatever is imported meanwhile."""

    def __init__(self, folder: Path, versions: Path, own: Graph) -> None:
        """`own` is the skill that comes with the appliance, and so is not among the `versions`."""
        self._folder = folder
        self._versions = versions
        self._own = own
        self._lock = asyncio.Lock()
        self._built: set[str] = set()
        self._users = Counter[str]()

    @asynccontextmanager
    async def hold(self, selection: Selection, current: Iterable[Selection]) -> AsyncIterator[Path]:
        """Yield the selection's folder. Building it removes those that are neither in use nor `current`."""
        self._users[selection.id] += 1
        try:
            if selection.id not in self._built:
                await asyncio.shield(self._ensure(selection, {each.id for each in current}))
            yield self._folder / selection.id
        finally:
            self._users[selection.id] -= 1

    async def _ensure(self, selection: Selection, current: set[str]) -> None:
        async with self._lock:
            if selection.id not in self._built:
                self._built &= current | set(+self._users)
                await workers.run(
                    build, self._folder, self._built, selection, self._versions, self._own, limits=workers.BULK
                )
                self._built.add(selection.id)
