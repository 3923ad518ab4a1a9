"""Libraries: collections of skills that are installed from Git, and kept up to date."""

import re
from collections.abc import Mapping
from pathlib import Path

from appliance import workers
from appliance.errors import BadInput, Failure, NotFound
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.skills import fetching, staging
from appliance.skills.events import Library, LibraryInstalled, LibraryRemoved
from appliance.skills.graphs import Skill
from appliance.skills.reports import LibraryStatus, LibraryUpdate
from appliance.skills.store import SkillChange, Skills, clashes
from appliance.workers import scratch

Digests = Mapping[str, str]


def name_for(source: str) -> str:
    """Return a library's default name. Many are called `skills`, so `.../acme/skills.git` becomes `acme-skills`."""
    *_, owner, last = ["", "", *source.rstrip("/").removesuffix(".git").rstrip("/").split("/")]
    label = f"{owner}-{last}" if last == "skills" else last
    return "-".join(re.findall("[a-z0-9]+", label.lower()))[:64] or "library"


def conflicts(recorded: Digests, incoming: Digests, live: Digests) -> dict[str, str]:
    """Return the skills whose local changes `incoming` would undo, each with what happened to it."""
    found = {}
    for name in sorted(recorded.keys() | incoming.keys()):
        if live.get(name) in (recorded.get(name), incoming.get(name)):
            continue
        if name not in live:
            found[name] = "was removed here"
        elif name not in recorded:
            found[name] = "is new in the library, and a different skill here has that name"
        elif name not in incoming:
            found[name] = "was edited here and removed from the library"
        else:
            found[name] = "was edited here"
    return found


def installed(store: Skills) -> dict[str, Library]:
    rows = store.ledger.rows("SELECT name, library FROM libraries ORDER BY name")
    return {row["name"]: Library.model_validate_json(row["library"]) for row in rows}


def named(store: Skills, name: str) -> Library:
    if found := installed(store).get(name):
        return found
    raise NotFound(f"there is no library {name}; `appliance skills status` lists them")


def status(store: Skills) -> list[LibraryStatus]:
    live = store.select().digests
    return [
        LibraryStatus(
            **library.model_dump(exclude={"skills"}),
            time=store.ledger.value("SELECT time FROM libraries WHERE name = ?", library.name),
            skills=len(library.skills),
            edited=[name for name, digest in library.skills.items() if live.get(name, digest) != digest],
            missing=[name for name in library.skills if name not in live],
        )
        for library in installed(store).values()
    ]


async def install(
    store: Skills, wanted: Library, policy: Policy, actor: str, say: Say, *, force: bool
) -> LibraryUpdate:
    if not (known := installed(store).get(wanted.name)):
        return await update(store, wanted, policy, actor, say, force=force)
    if (known.source, known.path) != (wanted.source, wanted.path):
        raise BadInput(f"{known.name} is installed from {known.source}; give this one another --name")
    say(f"{known.name} is installed already; `appliance skills update` brings it up to date")
    return _summary(known, SkillChange(), {})


async def update(store: Skills, wanted: Library, policy: Policy, actor: str, say: Say, *, force: bool) -> LibraryUpdate:
    async with scratch.folder(store.home) as folder:
        if wanted.source.startswith("/"):
            place = store.home, wanted.source, wanted.ref, wanted.name, wanted.path
            commit, left_out, staged = await workers.run(staging.from_repository, *place, folder, limits=workers.BULK)
            if left_out:
                say(f"left out: {', '.join(left_out)}")
        else:
            received = folder / "received"
            commit = await fetching.from_address(store, wanted.source, wanted.ref, policy, received, say)
            staged = await workers.run(
                staging.from_archive, received, wanted.name, wanted.path, folder, limits=workers.BULK
            )
        for warning in staged.warnings:
            say(warning)
        return await _replace(store, wanted, commit, staged.validated(), folder, actor, force=force)


async def _replace(
    store: Skills, wanted: Library, commit: str, skills: list[Skill], folder: Path, actor: str, *, force: bool
) -> LibraryUpdate:
    incoming = [skill.model_copy(update={"library": wanted.name}) for skill in skills]
    library = wanted.model_copy(update={"commit": commit, "skills": {each.name: each.digest for each in incoming}})
    backup: dict[str, str] = {}

    def decide(live: Mapping[str, Skill]) -> SkillChange:
        others = installed(store)
        known = others.pop(library.name, None)
        recorded = known.skills if known else {}
        taken = [
            f"{name} belongs to the library {each.name}"
            for each in others.values()
            for name in each.skills.keys() & library.skills.keys()
        ]
        taken += clashes(live, [each for each in incoming if each.name not in recorded], overwrite=True)
        if taken:
            raise Failure("\n".join([*sorted(taken), "Nothing was changed."]))
        found = conflicts(recorded, library.skills, {name: skill.digest for name, skill in live.items()})
        if found and not force:
            lines = [f"{name} {reason}" for name, reason in found.items()]
            raise Failure("\n".join([*lines, "Nothing was changed. --force takes the library's, and keeps a backup."]))
        backup.update({name: live[name].digest for name in found if name in live})
        fact = Fact(LibraryInstalled(library=library, backup=backup), actor)
        return SkillChange(
            [each for each in incoming if live.get(each.name) != each],
            [name for name in recorded if name in live and name not in library.skills],
            [fact] if found or library != known else [],
        )

    return _summary(library, await store.change(decide, actor, folder), backup)


async def uninstall(store: Skills, name: str, actor: str) -> list[str]:
    """Remove a library, and return the skills that went with it. A skill that was edited here stays."""

    def decide(live: Mapping[str, Skill]) -> SkillChange:
        own = [
            each for each, digest in named(store, name).skills.items() if each in live and live[each].digest == digest
        ]
        return SkillChange(removed=own, along_with=[Fact(LibraryRemoved(name=name), actor)])

    return list((await store.change(decide, actor)).removed)


def _summary(library: Library, change: SkillChange, backup: Digests) -> LibraryUpdate:
    return LibraryUpdate(
        name=library.name,
        commit=library.commit,
        skills=len(library.skills),
        changed=[skill.name for skill in change.added],
        removed=list(change.removed),
        backup=dict(backup),
    )
