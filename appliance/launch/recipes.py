"""Turns the recipes in `images/` into root file systems."""

import asyncio
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from appliance import documents
from appliance.home import BUNDLED
from appliance.launch import debian, npm

FOLDER = BUNDLED / "images"
NPM_LOCK = "package-lock.json"


class Recipe(documents.Model):
    about: str
    extends: str | None = None
    release: str | None = None
    """A Debian release. By default, the host's own."""
    debian: tuple[str, ...] = ()
    npm: dict[str, str] = {}
    """Programs to put on the PATH, and where each is below node_modules."""
    without: tuple[str, ...] = ()
    """Packages of the npm lock file to leave out."""


def load() -> dict[str, Recipe]:
    return {path.stem: documents.read(path).validate(Recipe) for path in sorted(FOLDER.glob("*.yaml"))}


@dataclass(frozen=True)
class RecipeSet:
    """Recipes and all that they extend. `c+codex` is both of those in one image."""

    parts: Mapping[str, Recipe]

    @classmethod
    def of(cls, name: str, recipes: Mapping[str, Recipe]) -> "RecipeSet":
        parts = {}
        waiting = name.split("+")
        while waiting:
            part = waiting.pop()
            parts[part] = recipe = recipes[part]
            waiting += filter(None, [recipe.extends])
        return cls(dict(sorted(parts.items())))

    @property
    def digest(self) -> str:
        locks = [(FOLDER / name / NPM_LOCK).read_bytes() for name, recipe in self.parts.items() if recipe.npm]
        content = [recipe.model_dump_json(exclude={"about"}) for recipe in self.parts.values()]
        return _short_hash(content, locks)

    async def archive(self, say: Callable[[str], None], *, rebuild: bool) -> Path:
        """Return its root file system. That depends on the recipes alone, so all of a user's homes share it."""
        harnesses = {name: recipe for name, recipe in self.parts.items() if recipe.npm}
        if not harnesses:
            return await self._debian_archive(say, rebuild=rebuild)

        async def build(draft: Path) -> None:
            downloads = {}
            for name, recipe in harnesses.items():
                say(f"  fetching {name} with npm...")
                lock = json.loads((FOLDER / name / NPM_LOCK).read_bytes())
                packages = npm.select(lock, os.uname().machine, recipe.without)
                downloads[name] = await npm.download(packages, draft.parent / name)
            await asyncio.to_thread(shutil.copyfile, await self._debian_archive(say, rebuild=rebuild), draft)
            for name, archives in downloads.items():
                await asyncio.to_thread(npm.install, draft, f"opt/{name}", archives, harnesses[name].npm)

        return await _cached(self.digest, build, rebuild=rebuild)

    async def _debian_archive(self, say: Callable[[str], None], *, rebuild: bool) -> Path:
        """Return its Debian packages alone. Most harnesses need the same ones as `base`."""
        packages = sorted({name for recipe in self.parts.values() for name in recipe.debian})
        release = next((recipe.release for recipe in self.parts.values() if recipe.release), None)
        name = _short_hash(packages, release)
        return await _cached(name, lambda draft: debian.build(packages, release, draft, say), rebuild=rebuild)


def _short_hash(*content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


async def _cached(name: str, build: Callable[[Path], Awaitable[None]], *, rebuild: bool) -> Path:
    archive = user_cache_path("appliance", ensure_exists=True) / f"{name}.tar"
    if rebuild or not archive.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            draft = Path(folder, "root.tar")
            await build(draft)
            draft.replace(archive)
    return archive
