"""Snapshots: a swarm as a folder, in Coral's format. One is untrusted, and can name nothing outside itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from appliance import documents, workers
from appliance.documents import Document
from appliance.errors import BadInput
from appliance.home import BUNDLED
from appliance.launch.images import BASE, Say
from appliance.launch.launcher import Job
from appliance.policy.model import Policy
from appliance.swarms import proposals, transfer, written
from appliance.swarms.definition import Camel, Definition, Name
from appliance.swarms.resources import Resources
from appliance.tasks import importing
from appliance.workers import scratch
from graders.archive import FILE, Entry
from sandbox.live import Capture
from sandbox.spec import Command

MANIFEST = "snapshot.json"
EXAMPLES = BUNDLED / "examples" / "swarms"
PLUGINS = BUNDLED / "examples" / "plugins"
BUILTIN = "builtin:"
INDEX = "git init -q /tmp/r && cd /tmp/r && git index-pack -o /tmp/i /input/p.pack >&2 && cat /tmp/i"


class Manifest(Camel):
    format_version: Literal[1]
    name: str
    description: str = ""
    definition: dict[str, Any]
    workspaces: dict[Name, str]
    plugin_bundles: dict[Name, str] = {}
    """A Git bundle. Beyond Coral's format: a folder, or `builtin:NAME`."""
    graders: dict[Name, str] | None = None
    """Beyond Coral's format: tasks that a test may name."""
    source: dict[str, Any] = {}


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    manifest: Manifest
    document: Document

    @classmethod
    async def open(cls, place: str) -> "Snapshot":
        """Open a Snapshot by its folder, its manifest, or the name of a bundled one."""
        path = Path(place) if "/" in place else EXAMPLES / place
        file = path / MANIFEST if path.is_dir() else path
        if not file.is_file():
            ours = ", ".join(sorted(each.name for each in EXAMPLES.iterdir()))
            raise BadInput(f"{place} has no {MANIFEST}; give a Snapshot's folder, or one of {ours}")
        if file.is_symlink():
            raise BadInput(f"{file} is a link; a Snapshot holds its own files")
        document = await workers.run(written.read, file)
        return cls(file.parent.resolve(), document.validate(Manifest), document)

    def inside(self, name: str, *key: str) -> Path:
        if key[0] == "pluginBundles" and name.startswith(BUILTIN):
            ours = sorted(each.name for each in PLUGINS.iterdir())
            name = name.removeprefix(BUILTIN)
            if name not in ours:
                raise self.document.fault(key, documents.suggest(name, ours))
            return PLUGINS / name
        try:
            path = (self.folder / name).resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            raise self.document.fault(key, f"{name} does not exist") from None
        if self.folder not in path.parents:
            raise self.document.fault(key, f"{name} is not within the Snapshot's folder")
        return path


async def commit_folder(resources: Resources, folder: Path, say: Say) -> str:
    commit, left_out = await workers.run(resources.workspaces.commit_folder, folder, limits=workers.BULK)
    if left_out:
        say(f"left out of {folder.name}: {', '.join(left_out)}")
    return commit


async def install(
    resources: Resources, given: Snapshot, policy: Policy, say: Say
) -> tuple[Definition, proposals.Roots]:
    """Put its workspaces, plugins and graders in the swarm's folder."""
    manifest = given.manifest
    document = given.document
    places = {f"agent/{name}": given.inside(path, "workspaces", name) for name, path in manifest.workspaces.items()}
    places |= {
        f"plugin/{name}": given.inside(path, "pluginBundles", name) for name, path in manifest.plugin_bundles.items()
    }
    for name, path in (manifest.graders or {}).items():
        task = given.inside(path, "graders", name)
        if any(task.is_relative_to(each) or each.is_relative_to(task) for each in places.values()):
            raise document.fault(("graders", name), "it overlaps a workspace or a plugin, where agents would read it")
        await workers.run(importing.copy, task, resources.graders / name, limits=workers.BULK)

    folders = {name: path for name, path in places.items() if name.startswith("agent/") or path.is_dir()}
    roots = {name: await commit_folder(resources, path, say) for name, path in folders.items()}
    proposals.pin_plugins(manifest.definition, roots)
    made = Document({"definition": manifest.definition}, document.places).validate(proposals.Written).definition
    for key, listed, defined in (
        ("workspaces", manifest.workspaces, made.members),
        ("pluginBundles", manifest.plugin_bundles, made.bindings),
    ):
        if odd := listed.keys() ^ defined.keys():
            raise document.fault((key,), f"it must list what the definition does; only one of them has {min(odd)}")
    if not made.agents:
        raise document.fault(("definition", "agents"), "a swarm needs an agent")
    for binding in made.plugins:
        if (name := f"plugin/{binding.id}") not in roots:
            await _receive_bundle(resources, places[name], binding.commit, policy, say)
            roots[name] = binding.commit
    await proposals.check_runnable(resources, made)
    return made, roots


async def _receive_bundle(resources: Resources, bundle: Path, commit: str, policy: Policy, say: Say) -> None:
    """Store a plugin's Git bundle. Git indexes it in a sandbox, and it is then checked like an agent's pack."""
    async with scratch.folder(resources.home) as temporary:
        pack = temporary / "p.pack"
        await workers.run(transfer.unbundle, bundle, pack)
        command = Command(["sh", "-c", INDEX], inputs={pack.name: pack})
        output = Capture()
        image = await resources.images.resolve(BASE, say)
        job = Job(f"{resources.swarm}/plugins", "script", policy, image, command)
        if not (await resources.launcher.run(job, output)).succeeded:
            reason = output.stderr[-300:].decode(errors="replace")
            raise BadInput(f"{bundle} is damaged, or lacks part of its history: {reason}")
        with resources.workspaces.incoming() as folder:
            (folder / "pack-1.idx").write_bytes(output.stdout)
            pack.rename(folder / "pack-1.pack")
            try:
                await workers.run(resources.workspaces.receive, folder, commit, None, limits=workers.BULK)
            except BadInput as refusal:
                raise BadInput(f"{bundle}, at {commit[:12]}: {refusal}") from None


def export(
    resources: Resources, made: Definition, heads: Mapping[str, str], about: Mapping[str, Any]
) -> transfer.Export:
    """Describe a Snapshot to write. `about` has its `name`, `description` and `source`."""
    graders = sorted({test.grader.task for test in made.tests if test.grader})
    manifest = {
        "formatVersion": 1,
        **about,
        "definition": made.as_json(),
        "workspaces": {name: f"agents/{name}" for name in made.members},
        "pluginBundles": {name: f"plugins/{name}.bundle" for name in made.bindings},
        **({"graders": {name: f"graders/{name}" for name in graders}} if graders else {}),
    }
    return transfer.Export(
        Entry(MANIFEST, FILE, json.dumps(manifest, indent=2).encode() + b"\n"),
        resources.workspaces,
        {agent: heads[agent] for agent in made.members},
        {binding.id: binding.commit for binding in made.plugins},
        [resources.graders / name for name in graders],
    )
