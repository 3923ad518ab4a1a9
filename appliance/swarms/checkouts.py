"""Commits as folders, for mounting read-only. Those in use stay, and so do a few that were used lately."""

import asyncio
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from appliance import workers
from appliance.ids import new_id
from appliance.swarms.workspaces import Workspaces

MAX_IDLE = 16


class Checkouts:
    def __init__(self, store: Workspaces, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def of(self, commit: str) -> AsyncIterator[Path]:
        self._users[commit] = self._users.pop(commit, 0) + 1  # the latest used comes last
        try:
            if not (path := self._folder / commit).exists():
                await workers.run(self._store.write_folder, commit, path, limits=workers.BULK)
            yield path
        finally:
            self._users[commit] -= 1
            self._trim()

    def _trim(self) -> None:
        for commit in [commit for commit, users in self._users.items() if not users][:-MAX_IDLE]:
            del self._users[commit]
            if (path := self._folder / commit).exists():
                asyncio.get_running_loop().run_in_executor(
                    None, shutil.rmtree, path.rename(path.with_name(new_id("old")))
                )
