"""Images by name: built from the recipes in `images/`, or brought by the operator."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from appliance import documents
from appliance.errors import BadInput, NotFound
from appliance.home import BUNDLED
from appliance.launch import debian
from appliance.ledger.writer import Fact, Ledger
from sandbox.engines import Engine

BASE = "base"
NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"
Say = Callable[[str], None]


class Recipe(documents.Model):
    about: str
    extends: str | None = None
    debian: tuple[str, ...] = ()


def recipes() -> dict[str, Recipe]:
    return {path.stem: documents.read(path).validate(Recipe) for path in sorted((BUNDLED / "images").glob("*.yaml"))}


class Images:
    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self._engine, self._ledger, self._recipes = engine, ledger, recipes()
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _own(self, name: str) -> str | None:
        return self._ledger.setting(f"image/{self._engine.name}/{name}")

    def _packages(self, name: str) -> list[str]:
        recipe = self._recipes[name]
        return [*(self._packages(recipe.extends) if recipe.extends else ()), *recipe.debian]

    def _tag(self, name: str) -> str:
        return f"localhost/appliance/{name}:{hashlib.sha256(repr(self._packages(name)).encode()).hexdigest()[:12]}"

    def names(self) -> list[str]:
        prefix = f"image/{self._engine.name}/"
        own = self._ledger.rows("SELECT name FROM settings WHERE name GLOB ?", f"{prefix}*")
        return sorted({*self._recipes, *(row["name"].removeprefix(prefix) for row in own)})

    async def describe(self, name: str) -> dict[str, str | None]:
        about = "brought by the operator" if self._own(name) else self._recipes[name].about
        return {"name": name, "id": await self._engine.image_id(self._own(name) or self._tag(name)), "about": about}

    async def add(self, name: str, reference: str, actor: str) -> str:
        """Give a name to an image that the engine already has. The name stays with that exact image."""
        if not re.match(NAME, name):
            raise BadInput(f"{name!r} is not an image name: use lower-case letters, digits and hyphens")
        image = await self.find(reference)
        if image != self._own(name):
            data = {"name": name, "engine": self._engine.name, "image": image, "reference": reference}
            await self._ledger.append(Fact("image.added", actor, data))
        return image

    async def find(self, reference: str) -> str:
        if image := await self._engine.image_id(reference):
            return image
        raise NotFound(f"{self._engine.name} has no image {reference}; fetch it with `{self._engine.name} pull`")

    async def resolve(self, name: str, say: Say, *, rebuild: bool = False) -> str:
        """The id of the image called `name`, which is built first if need be."""
        if own := self._own(name):
            return await self.find(own)
        if name not in self._recipes:
            raise NotFound(f"there is no image named {name}; {documents.suggest(name, self.names())}")
        tag = self._tag(name)
        async with self._building[name]:
            if rebuild or not await self._engine.image_id(tag):
                # Shared between homes and engines, since it depends on the recipe alone.
                archive = user_cache_path("appliance") / f"{Path(tag).name.replace(':', '-')}.tar"
                if rebuild or not archive.exists():
                    say(f"building the image {name} from the host's package sources")
                    await debian.build(self._packages(name), archive, say)
                say(f"importing the image {name} into {self._engine.name}")
                await self._engine.import_image(archive, tag)
                await self._ledger.append(
                    Fact("image.built", "appliance", {"name": name, "image": await self.find(tag)})
                )
        return await self.find(tag)
