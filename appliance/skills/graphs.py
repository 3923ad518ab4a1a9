"""Turns files into skill graphs, or into a list of all that is wrong with them.

A graph is a folder with a SKILL.md, and whatever is below it, sub-skills included.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from appliance.documents import Model
from appliance.errors import BadInput
from appliance.repos import rules
from appliance.skills import links, manifest
from appliance.skills.manifest import Diagnostic, Manifest, Role
from appliance.skills.sources import MAX_BYTES, Source
from graders.archive import EXECUTABLE, FILE, LINK, Entry

PAGE = "SKILL.md"
ROUTER = "skill-router"
DISTILLING = "distilling-skills"
RESERVED = (ROUTER, DISTILLING, "repo-skills", "repo-skills-router")
ROUTING = "references/repo-routing-metadata.json"
UNPRINTABLE = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069\\ud800-\\udfff]")
MAX_FAULTS = 1000
MAX_PATH = 1024


class Skill(Model):
    """One version of a graph, as the ledger has it."""

    name: str
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    role: Role
    description: str
    listed: bool
    routes: tuple[tuple[str, str], ...]
    """The skill's areas and families in the router."""
    skills: int
    files: int
    size: int
    library: str | None = None


@dataclass(frozen=True)
class Graph:
    skill: Skill
    files: Sequence[Entry]
    pages: Mapping[str, Manifest]
    """Each SKILL.md, by its path."""


class _Assignment(BaseModel):
    area: Annotated[str, Field(min_length=1, max_length=manifest.MAX_LABEL)]
    family: Annotated[str, Field(min_length=1, max_length=manifest.MAX_LABEL)]


class _Routing(BaseModel):
    assignments: Annotated[list[_Assignment], Field(max_length=32)]


@dataclass
class Reading:
    graphs: list[Graph] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def validated(self) -> list[Graph]:
        if self.faults:
            raise BadInput("\n".join([*self.faults, "Nothing was changed."]))
        return self.graphs

    def fault(self, place: str, remarks: Iterable[Diagnostic]) -> None:
        room = max(0, MAX_FAULTS + 1 - len(self.faults))
        self.faults += [f"{place}:{line}: {message}" for line, message in islice(remarks, room)]


def digest(files: Iterable[Entry]) -> str:
    """Return what `sandbox.trees.digest` gives for a folder of these files."""
    total = hashlib.sha256()
    for path, mode, content in sorted(files, key=lambda entry: entry.path.split("/")):
        kind = b"exec" if mode == EXECUTABLE else b"file"
        total.update(kind + hashlib.sha256(content).digest() + path.encode() + b"\0")
    return total.hexdigest()


def read(sources: Sequence[Source], reserved: Sequence[str] = RESERVED) -> Reading:
    reading = Reading()
    places = dict[str, str]()
    size = 0
    for source in sources:
        for root, paths in sorted(_roots(source, reading).items()):
            place = f"{source.label}/{root}"
            size += sum(source.files[root + path][1] for path in paths)
            if size > MAX_BYTES:
                raise BadInput(f"at {_shown(place)}, the skills pass {MAX_BYTES >> 20} MiB")
            if not (graph := _graph(source, root, paths, reading)):
                continue
            name = graph.skill.name
            line = graph.pages[PAGE].lines.get("name", 1)
            if name in reserved or name in places:
                problem = "is reserved" if name in reserved else f"is also that of {places[name].rstrip('/')}"
                reading.fault(place + PAGE, [(line, f"the name {name} {problem}")])
            else:
                places[name] = place
                reading.graphs.append(graph)
    _check_links(reading, places)
    if len(reading.faults) > MAX_FAULTS:
        reading.faults[MAX_FAULTS:] = [f"and more: this list stops at {MAX_FAULTS}"]
    return reading


def _shown(path: str) -> str:
    return path if path.isprintable() and len(path) <= MAX_PATH else ascii(path[:MAX_PATH])


def _folders(path: str) -> Iterator[str]:
    """Yield the folders that hold `path`, outermost first. Each but the top ends in a slash."""
    end = 0
    yield ""
    while end := path.find("/", end, MAX_PATH) + 1:
        yield path[:end]


def _roots(source: Source, reading: Reading) -> dict[str, list[str]]:
    """Return the files of each graph in `source`, which is one graph or a collection of them."""
    marked = {path.removesuffix(PAGE) for path in source.files if path.rpartition("/")[2] == PAGE}
    roots = defaultdict[str, list[str]](list)
    for path, (mode, _) in source.files.items():
        if (root := next(filter(marked.__contains__, _folders(path)), None)) is not None:
            roots[root].append(path.removeprefix(root))
        elif mode == LINK:
            reading.warnings.append(f"{source.label}/{_shown(path)}: left out, because links are not followed")
    if any(root.startswith("skills/") for root in roots):  # a published repository, with templates and tests too
        for root in sorted(root for root in roots if not root.startswith("skills/")):
            reading.warnings.append(f"{source.label}/{_shown(root[:-1])}: left out, because it is not under skills/")
            del roots[root]
    headless = {f"/{root}".partition("/sub-skills/")[0] for root in roots if "/sub-skills/" in f"/{root}"}
    for folder in sorted(headless) if roots else [""]:
        reading.faults.append(f"{source.label}{_shown(folder)}: there is no {PAGE} here")
    return roots


def _path_problem(path: str, mode: int, folders: set[str]) -> str | None:
    if mode not in (FILE, EXECUTABLE):
        return "is a link; copy the file in" if mode == LINK else "is not a regular file"
    if UNPRINTABLE.search(path) or len(path.encode()) > MAX_PATH:
        return f"has a name that is not printable UTF-8, or a path of over {MAX_PATH} bytes"
    if f"{path}/" in folders:
        return "is both a file and a folder"
    return next(filter(None, (rules.why_refused(name.encode(), mode) for name in path.split("/"))), None)


def _graph(source: Source, root: str, paths: list[str], reading: Reading) -> Graph | None:
    place = f"{source.label}/{_shown(root)}"
    files = list[Entry]()
    folders = {folder for path in paths for folder in _folders(root + path)}
    for path in sorted(paths):
        mode = source.files[root + path][0]
        if problem := _path_problem(root + path, mode, folders):
            reading.faults.append(f"{place}{_shown(path)}: {problem}")
        else:
            files.append(Entry(path, mode, source.read(root + path)))
    pages = pages_of(root[:-1].rpartition("/")[2] or source.folder, files)
    if not (top := pages.get(PAGE)):
        return None

    role = top.role or "operating"
    names = {top.name: PAGE}
    for path, page in pages.items():
        if page.role not in (None, role):  # a graph is mounted whole
            page.fault("metadata.disco-role", f"the role {page.role} differs from that of its root, {role}")
        if names.setdefault(page.name, path) != path:
            page.fault("name", f"the name {page.name} is also that of {place}{names[page.name]}")
        reading.fault(place + path, sorted(page.faults))
        reading.warnings += [f"{place}{path}:{line}: {message}" for line, message in page.warnings]
    skill = Skill(
        name=top.name,
        digest=digest(files),
        role=role,
        description=top.description,
        listed=top.listed,
        routes=_routes(top, files, place, reading),
        skills=len(pages),
        files=len(files),
        size=sum(len(entry.content) for entry in files),
    )
    return Graph(skill, files, pages)


def pages_of(name: str | None, files: Iterable[Entry]) -> dict[str, Manifest]:
    return {
        path: manifest.parse(content, name if path == PAGE else path.split("/")[-2])
        for path, _, content in files
        if path.rpartition("/")[2] == PAGE
    }


def _routes(top: Manifest, files: list[Entry], place: str, reading: Reading) -> tuple[tuple[str, str], ...]:
    routes = [(top.area, top.family)] if top.area or top.family else []
    for content in (entry.content for entry in files if entry.path == ROUTING):
        try:
            routes += [(each.area, each.family) for each in _Routing.model_validate_json(content).assignments]
        except ValidationError:
            reading.fault(place + ROUTING, [(1, 'expected {"assignments": [{"area": ..., "family": ...}]}')])
    return tuple(dict.fromkeys(routes))


def _check_links(reading: Reading, places: Mapping[str, str]) -> None:
    existing = {f"{graph.skill.name}/{entry.path}" for graph in reading.graphs for entry in graph.files}
    existing |= {folder[:-1] for path in existing for folder in _folders(path) if folder}
    for graph in reading.graphs:
        name = graph.skill.name
        for path, _, content in graph.files:
            if path.lower().endswith(".md"):
                page = graph.pages.get(path) or Manifest(body=content.decode("utf-8-sig", "replace"))
                reading.fault(places[name] + path, links.faults(page.body, f"{name}/{path}", existing, page.body_line))
