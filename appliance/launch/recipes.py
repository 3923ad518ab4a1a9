"""Turns the recipes in `images/` into root file systems."""

import asyncio
import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from appliance import documents
from appliance.errors import Failure
from appliance.home import BUNDLED
from appliance.launch import debian

FOLDER = BUNDLED / "images"
NPM_FILES = ("package.json", "package-lock.json")


class Recipe(documents.Model):
    about: str
    extends: str | None = None
    release: str | None = None
    """A Debian release. By default, the host's own."""
    debian: tuple[str, ...] = ()
    npm: dict[str, str] = {}
    """Programs to put on the PATH, and where each is below node_modules."""


def load() -> dict[str, Recipe]:
    return {path.stem: documents.read(path).validate(Recipe) for path in sorted(FOLDER.glob("*.yaml"))}


@dataclass(frozen=True)
class Blend:
    """Recipes and all that they extend. `c+codex` is both of those in one image."""

    parts: Mapping[str, Recipe]

    @classmethod
    def of(cls, name: str, recipes: Mapping[str, Recipe]) -> "Blend":
        parts, waiting = {}, name.split("+")
        while waiting:
            part = waiting.pop()
            parts[part] = recipe = recipes[part]
            waiting += filter(None, [recipe.extends])
        return cls(dict(sorted(parts.items())))

    @property
    def digest(self) -> str:
        locks = [(FOLDER / name / NPM_FILES[1]).read_bytes() for name, recipe in self.parts.items() if recipe.npm]
        content = [recipe.model_dump_json(exclude={"about"}) for recipe in self.parts.values()]
        return hashlib.sha256(repr((content, locks)).encode()).hexdigest()[:12]

    async def archive(self, say: Callable[[str], None], *, rebuild: bool) -> Path:
        """Cached for every home and engine of this user, since it depends on the recipes alone."""
        archive = user_cache_path("appliance", ensure_exists=True) / f"{self.digest}.tar"
        if rebuild or not archive.exists():
            with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
                draft, recipes = Path(folder, "root.tar"), self.parts.values()
                installed = {
                    name: await _npm_install(name, Path(folder), say) for name, each in self.parts.items() if each.npm
                }
                release = next(filter(None, (recipe.release for recipe in recipes)), None)
                await debian.build(sorted({name for recipe in recipes for name in recipe.debian}), release, draft, say)
                for name, modules in installed.items():
                    await asyncio.to_thread(_append, draft, modules, f"opt/{name}/node_modules", self.parts[name].npm)
                draft.replace(archive)
        return archive


async def _npm_install(name: str, scratch: Path, say: Callable[[str], None]) -> Path:
    """npm checks each download against the lock file's hash. No package's code runs on the host."""
    if not shutil.which("npm"):
        raise Failure(f"building {name} needs npm on the host; install it, {debian.ALTERNATIVE}")
    say(f"  fetching {name} with npm...")
    (folder := scratch / name).mkdir()
    for file in NPM_FILES:
        shutil.copyfile(FOLDER / name / file, folder / file)
    argv = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--os=linux", "--libc=glibc"]
    done = await asyncio.to_thread(subprocess.run, argv, cwd=folder, capture_output=True, text=True, timeout=1800)
    if done.returncode:
        raise Failure(f"npm could not fetch {name}:\n{done.stderr[-1500:]}")
    return folder / "node_modules"


def _append(archive: Path, modules: Path, place: str, programs: Mapping[str, str]) -> None:
    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
        return member

    with tarfile.open(archive, "a") as tar:
        tar.add(modules, place, filter=as_root)
        for program, pattern in programs.items():
            if not (found := sorted(modules.glob(pattern))):
                raise Failure(f"npm has no build of {program} for this machine")
            link = tarfile.TarInfo(f"usr/local/bin/{program}")
            link.type, link.linkname = tarfile.SYMTYPE, f"/{place}/{found[-1].relative_to(modules)}"
            tar.addfile(link)
