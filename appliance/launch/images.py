"""Images by name: built from the recipes in `images/`, or brought by the operator."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable

from appliance import documents
from appliance.errors import BadInput, NotFound
from appliance.launch import recipes
from appliance.launch.events import ImageAdded, ImageBuilt
from appliance.launch.recipes import RecipeSet
from appliance.ledger.writer import Fact, Ledger
from sandbox.engines import HostEngine

BASE = "base"
NAME = r"^[a-z0-9][a-z0-9-]{0,62}$"
IMAGE_ID = r"(sha256:)?[0-9a-f]{12,64}"
Say = Callable[[str], None]


class Images:
    def __init__(self, engine: HostEngine, ledger: Ledger) -> None:
        self._engine = engine
        self._ledger = ledger
        self._recipes = recipes.load()
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _own(self, name: str) -> str | None:
        return self._ledger.setting(f"image/{self._engine.name}/{name}")

    def _tag(self, name: str) -> str:
        return f"localhost/appliance/{name.replace('+', '_')}:{RecipeSet.of(name, self._recipes).digest}"

    def joined(self, task_image: str, harness_image: str) -> str:
        """Return a harness's image, with the task's tools in it too where both come from recipes."""
        is_ours = all(name in self._recipes and not self._own(name) for name in (task_image, harness_image))
        return f"{task_image}+{harness_image}" if is_ours and task_image not in (BASE, harness_image) else harness_image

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
            added = ImageAdded(name=name, engine=self._engine.name, image=image, reference=reference)
            await self._ledger.append(Fact(added, actor))
        return image

    async def exists(self, image: str) -> bool:
        return await self._engine.image_id(image) is not None

    async def find(self, reference: str) -> str:
        if image := await self._engine.image_id(reference):
            return image
        engine = self._engine.name
        if re.fullmatch(IMAGE_ID, reference):  # no registry knows an image by its local id
            raise NotFound(f"{engine} has no image with the id {reference}; `{engine} images` lists those that it has")
        if re.match(NAME, reference):
            raise NotFound(
                f"{engine} has no image {reference}. `appliance image list` shows the named ones; "
                f"fetch another with `{engine} pull` and its full name"
            )
        raise NotFound(f"{engine} has no image {reference}; fetch it with `{engine} pull`")

    async def resolve(self, name: str, say: Say, *, rebuild: bool = False) -> str:
        """Return the id of the image called `name`, which is built first if need be."""
        if own := self._own(name):
            if image := await self._engine.image_id(own):
                return image
            raise NotFound(
                f"the image that was named {name} has been deleted from {self._engine.name}. Pull or load it again, "
                f"then run `appliance image build {name} --base IMAGE`"
            )
        if not self._recipes.keys() >= set(name.split("+")):
            raise NotFound(f"there is no image named {name}; {documents.suggest(name, self.names())}")
        tag = self._tag(name)
        async with self._building[name]:
            if not rebuild and (image := await self._engine.image_id(tag)):
                return image
            say(f"building the image {name}")
            archive = await RecipeSet.of(name, self._recipes).archive(say, rebuild=rebuild)
            say(f"importing the image {name} into {self._engine.name}")
            await self._engine.import_image(archive, tag)
            image = await self.find(tag)
            await self._ledger.append(Fact(ImageBuilt(name=name, image=image), "appliance"))
            return image
