"""The skill store. Versions are folders named by digest; the ledger says which are live.

A change is one event, appended after its folders are on the disk. So it is whole or absent, for
readers and after a crash alike, and there is nothing to roll back.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from appliance import workers
from appliance.errors import BadInput, NotFound
from appliance.home import Home
from appliance.launch.images import Images
from appliance.launch.launcher import Launcher
from appliance.ledger.writer import Fact, Ledger
from appliance.skills import graphs, layout, reading, sources
from appliance.skills.events import RouterSwitched, SkillsChanged, SkillsSelected
from appliance.skills.graphs import Skill
from appliance.skills.index import Index
from appliance.skills.selection import ROLES, Mode, Selection
from appliance.skills.staging import Staged, from_folders
from appliance.workers import scratch
from sandbox.spec import Mount

OWN = Path(__file__).with_name(graphs.DISTILLING)
INVOCATION = re.compile(r"(?<!\S)/skill:([a-z0-9]+(?:[-/][a-z0-9]+)*)")
MAX_INVOCATIONS = 32
MAX_INJECTED = 1 << 20


@dataclass(frozen=True)
class SkillChange:
    added: Sequence[Skill] = ()
    removed: Sequence[str] = ()
    along_with: Sequence[Fact] = ()


def clashes(live: Mapping[str, Skill], incoming: Iterable[Skill], *, overwrite: bool) -> list[str]:
    """Return why these cannot go live. Importing what is there already is no clash."""
    replaced = [live[each.name] for each in incoming if each.name in live and live[each.name].digest != each.digest]
    return [
        f"{old.name} is a meta skill, which is never replaced; remove it first"
        if old.role == "meta"
        else f"{old.name} exists and differs; give --overwrite to replace it"
        for old in replaced
        if old.role == "meta" or not overwrite
    ]


class Skills:
    def __init__(self, home: Home, ledger: Ledger, launcher: Launcher, images: Images) -> None:
        self.home = home
        self.ledger = ledger
        self.launcher = launcher
        self.images = images
        self._cache = home.cache / "skills"
        [self._own] = graphs.read([sources.of_folder(OWN)], reserved=()).validated()
        self._selection_folders = layout.SelectionFolders(self._cache / "mounted", home.skills, self._own)
        self._writing = asyncio.Lock()
        self._selections = dict[Mode | None, Selection]()
        self._index = Index(self._cache / "search.db")
        self._is_indexed = False

    @property
    def is_routed(self) -> bool:
        return self.ledger.setting("skill-router") != "0"

    def select(self, mode: Mode | None = None) -> Selection:
        """Return the skills that a mode may see, or with no mode all of them."""
        if mode not in self._selections:
            if mode is None:
                skills = [Skill.model_validate_json(row["skill"]) for row in self.ledger.rows("SELECT * FROM skills")]
            else:
                every = (self._own.skill, *self.select().skills.values())
                skills = [skill for skill in every if skill.role in ROLES[mode]]
            self._selections[mode] = Selection(skills, routed=self.is_routed)
        return self._selections[mode]

    def version(self, name: str, digest: str | None = None) -> Skill:
        """Return a skill's live version, or the one whose digest starts with `digest`."""
        if digest:
            query = "SELECT skill FROM skill_versions WHERE name = ? AND instr(digest, ?) = 1 ORDER BY seq DESC"
            if found := self.ledger.value(query, name, digest):
                return Skill.model_validate_json(found)
            raise NotFound(f"{name} has no version {digest}; `appliance skills history {name}` lists them")
        if name == graphs.DISTILLING:
            return self._own.skill
        if name not in self.select().skills:
            raise NotFound(f"there is no skill {name}; `appliance skills list` shows them")
        return self.select().skills[name]

    def folder_of(self, skill: Skill) -> Path:
        return OWN if skill.name == graphs.DISTILLING else self.home.skills / skill.digest

    async def import_(self, folders: Sequence[Path], actor: str, *, overwrite: bool) -> Staged:
        roots = sorted(sources.outside(self.home, folder) for folder in folders)
        overlaps = [f"{b}: overlaps {a}" for a, b in pairwise(roots) if b.is_relative_to(a)]
        overlaps += [f"{root}: holds the appliance's home" for root in roots if self.home.root.is_relative_to(root)]
        graphs.Reading(faults=overlaps).validated()

        def decide(live: Mapping[str, Skill]) -> SkillChange:
            incoming = staged.skills
            graphs.Reading(faults=staged.faults + clashes(live, incoming, overwrite=overwrite)).validated()
            return SkillChange(
                [each for each in incoming if each.name not in live or live[each.name].digest != each.digest]
            )

        async with scratch.folder(self.home) as folder:
            staged = await workers.run(from_folders, roots, folder, limits=workers.BULK)
            await self.change(decide, actor, folder)
        return staged

    async def remove(self, name: str, actor: str) -> None:
        def decide(live: Mapping[str, Skill]) -> SkillChange:
            if self.version(name).name not in live:
                raise BadInput(f"{name} is part of the appliance, and cannot be removed")
            return SkillChange(removed=[name])

        await self.change(decide, actor)

    async def restore(self, name: str, digest: str, actor: str) -> Skill:
        skill = self.version(name, digest)
        await self.change(lambda _: SkillChange([skill]), actor)
        return skill

    async def set_router(self, actor: str, *, enabled: bool) -> None:
        await self.change(lambda _: SkillChange(along_with=[Fact(RouterSwitched(enabled=enabled), actor)]), actor)

    async def change(
        self, decide: Callable[[Mapping[str, Skill]], SkillChange], actor: str, staging: Path | None = None
    ) -> SkillChange:
        """Make a change to the store.

        `decide` is shown what is live, and nothing else changes until its answer is recorded.
        `staging` has the versions that are not on the disk yet.
        """

        async def record(change: SkillChange) -> None:
            changed = SkillsChanged(added=list(change.added), removed=list(change.removed))
            facts = [Fact(changed, actor)] if change.added or change.removed else []
            recorded = self.ledger.append(*facts, *change.along_with)
            self._selections = {}
            recorded.add_done_callback(lambda _: self._selections.clear())  # it may have been rolled back
            await asyncio.shield(recorded)

        async with self._writing:
            change = decide(self.select().skills)
            if staging:
                await self._keep(staging, change.added)
            await self._fill(change.added)
            await record(change)
        return change

    async def store_versions(self, staging: Path, skills: Sequence[Skill]) -> None:
        """Put versions on the disk without making them live."""
        async with self._writing:
            await self._keep(staging, skills)

    async def remove_versions(self, digests: Iterable[str]) -> None:
        """Remove versions from the disk, unless they have been live or are in a draft."""
        in_use = """SELECT 1 FROM skill_versions WHERE digest = ?1
            UNION SELECT 1 FROM drafts, json_each(skills) WHERE value ->> 'digest' = ?1"""
        async with self._writing:
            for digest in digests:
                if not self.ledger.value(in_use, digest):
                    await scratch.remove(self.home.skills / digest)

    async def _keep(self, staging: Path, skills: Sequence[Skill]) -> None:
        digests = [skill.digest for skill in skills]
        await workers.run(layout.keep, self.home.skills, staging, digests, limits=workers.BULK)

    async def _fill(self, skills: Sequence[Skill]) -> None:
        if skills:
            versions = [(skill, self.folder_of(skill)) for skill in skills]
            await workers.run(self._index.fill, versions, limits=workers.BULK)

    async def _indexed(self) -> Index:
        if not self._is_indexed:
            async with self._writing:
                if not self._is_indexed:
                    await self._fill([self._own.skill, *self.select().skills.values()])
                    self._is_indexed = True
        return self._index

    async def search(self, selection: Selection, query: str, limit: int) -> list[dict[str, str]]:
        index = await self._indexed()
        pages = await workers.run(index.search, query, selection.digests, limit)
        return [page._asdict() | {"role": selection.skills[page.root].role} for page in pages]

    async def inject(self, selection: Selection, prompt: str, *, strict: bool) -> str:
        """Return the prompt, after the body of each skill that it names as `/skill:name`.

        Unless `strict`, a name that finds no one skill is only text: a prompt may quote what an agent wrote.
        """
        blocks = []
        room = MAX_INJECTED
        for name in list(dict.fromkeys(INVOCATION.findall(prompt)))[:MAX_INVOCATIONS]:
            pages = await workers.run((await self._indexed()).named, name, selection.digests)
            if len(pages) != 1 and strict:
                choice = f"could be {' or '.join(page.name for page in pages[:10])}"
                raise BadInput(f"/skill:{name} {choice if pages else 'is not a skill that this mode can see'}")
            if len(pages) != 1:
                continue
            [page] = pages
            path = self.folder_of(selection.skills[page.root]) / page.path.partition("/")[2]
            room -= path.stat().st_size
            if room < 0:
                raise BadInput(f"with /skill:{name}, the skills in this prompt pass {MAX_INJECTED >> 20} MiB")
            body = await workers.run(reading.body_of, path)
            blocks.append(f'<skill name="{page.name}" location="{layout.TARGET}/{page.path}">\n{body}\n</skill>\n\n')
        # Without its slash, so that no harness takes it for a command of its own.
        return "".join(blocks) + INVOCATION.sub(r"[skill \1]", prompt)

    @asynccontextmanager
    async def mounted(self, selection: Selection) -> AsyncIterator[Mount]:
        """Yield a read-only folder of exactly these skills. The ledger has their digests under the selection's id."""
        if not self.ledger.has_subject(selection.id):
            await self.ledger.append(Fact(SkillsSelected(id=selection.id, skills=dict(selection.digests)), "appliance"))
        async with self._selection_folders.hold(selection, map(self.select, ROLES)) as folder:
            yield Mount(folder, layout.TARGET)
