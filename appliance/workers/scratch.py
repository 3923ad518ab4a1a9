"""Folders that last for one job."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from appliance.home import Home
from appliance.ids import new_id
from sandbox import trees


@asynccontextmanager
async def folder(home: Home) -> AsyncIterator[Path]:
    path = trees.make_folder(home.scratch / new_id("job"))
    try:
        yield path
    finally:
        await remove(path)


async def remove(path: Path) -> None:
    """Remove a folder in a thread, since it may hold any number of files."""
    await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)
