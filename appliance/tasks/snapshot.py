"""Splits a task into the three trees that sandboxes see. None of them ever sees the task's own folder."""

import hashlib
import shutil
from pathlib import Path

from appliance.documents import Key, Model
from appliance.errors import BadInput
from appliance.repos import rules
from appliance.tasks import seed as seeds
from appliance.tasks.config import Assignment, Config
from appliance.tasks.loading import Task
from graders import archive
from sandbox import trees

SEED = "seed"
GRADER = "grader"
PRIVATE = "private"
AGENTS = "agents"
MAX_PRIVATE_BYTES = 16 << 30
PACKAGING = ("pyproject.toml", "uv.lock", "requirements.txt", "py.typed", "README.md", "LICENSE", ".gitignore")


class Snapshot(Model):
    """A task as it was when it was loaded. Later edits to its folder change nothing."""

    folder: Path
    config: Config
    digests: dict[str, str]
    hidden: bool
    """Whether a candidate's output is kept from its agent, even if the grader passes it nothing."""


def take(task: Task, folder: Path, repository: Path | None = None, commit: str = "HEAD") -> tuple[Snapshot, seeds.Seed]:
    private = _private_paths(task)
    grader = task.inside(GRADER)
    if not task.config.grader.entrypoint and not (task.folder / "eval/grader.py").is_file():
        raise BadInput(f"{task.folder} has no grader: write eval/grader.py, or set grader.entrypoint")
    copier = Copier(task)
    for name, source in private.items():
        copier.copy(source, trees.make_folder(folder / PRIVATE) / name)
    withheld = [
        *private.values(),
        *copier.sources_by_link,
        grader,
        *(task.folder / name for name in ("task.yaml", "task.yml")),
    ]
    for name in (PRIVATE, GRADER):
        trees.make_folder(folder / name)
    package = Copier(task, avoid=list(private.values()))
    if grader.is_dir():
        package.copy(grader, folder / GRADER)
    for agent, assignment in task.config.agents.roster().items():
        _gather_for_agent(task, assignment, trees.make_folder(folder / AGENTS / agent), withheld)

    seed = seeds.collect(task, withheld, repository, commit)
    archive.write(seed.files.values(), str(folder / SEED))
    digests = {name: trees.digest(folder / name) for name in (GRADER, PRIVATE)} | {SEED: file_digest(folder / SEED)}
    show = task.config.grader.show_candidate_output
    hidden = _has_hidden_data(task, copier.sources, package.sources, seed) if show is None else not show
    return Snapshot(folder=folder, config=task.config, digests=digests, hidden=hidden), seed


def _has_hidden_data(task: Task, private: list[Path], packaged: list[Path], seed: seeds.Seed) -> bool:
    """Return whether the grader has anything but code that agents cannot see.

    Data in its code counts once it is passed.
    """
    config = task.config
    return (
        any(path != task.folder / "eval/grader.py" for path in private)
        or any(path.suffix != ".py" and path.name not in PACKAGING for path in packaged)
        or any(not isinstance(value, str) or value not in seed.files for value in config.grader.args.values())
        or any("harness" not in mount.roles for mount in config.task.mounts)
    )


def _gather_for_agent(task: Task, assignment: Assignment, folder: Path, withheld: list[Path]) -> None:
    """Copy an agent's skills, and the files for its HOME."""
    key = ("agents", "runtime_options", "mounts")
    mounts = assignment.runtime_options.get("mounts") or {}
    if not isinstance(mounts, dict) or any(
        not isinstance(to, str) or not to or to[0] == "/" or ".." in Path(to).parts for to in mounts.values()
    ):
        raise task.document.fault(key, "write it as {file in the task: path below HOME}")
    wanted: list[tuple[str, str, Key]] = [
        (source, f"home/{target.removeprefix('~/')}", key) for source, target in mounts.items()
    ]
    wanted += [
        (source, f"skills/{Path(source).name}", ("agents", "skills", at))
        for at, source in enumerate(task.config.agents.skills)
    ]
    for source, target, where in wanted:
        trees.make_folder((folder / target).parent)
        Copier(task, avoid=withheld).copy(task.inside(source, *where), folder / target)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _private_paths(task: Task) -> dict[str, Path]:
    """Return the private paths, by the name that each has in the grader's private folder."""
    path = task.inside("eval")
    found = {"eval": path} if path.is_dir() else {}
    for at, written in enumerate(task.config.grader.private):
        key = ("grader", "private", at)
        path = task.inside(written, *key)
        if not path.exists() or path == task.folder:
            raise task.document.fault(key, f"{written} does not exist, or is the whole task")
        if path.is_relative_to(task.folder / GRADER):
            raise task.document.fault(key, f"{written} is inside grader/, which setup reads; move it out")
        if found.setdefault(Path(written).name, path) != path:
            raise task.document.fault(key, f"another private path is also named {Path(written).name}")
    return found


class Copier:
    """Copies with links followed, as long as they stay within the task."""

    def __init__(self, task: Task, avoid: list[Path] | None = None) -> None:
        self._task = task
        self._avoid = avoid or []
        self.sources: list[Path] = []
        self.sources_by_link: list[Path] = []
        self._count = 0
        self._size = 0

    def copy(self, source: Path, target: Path, depth: int = 0) -> None:
        if source.is_symlink():
            source = self._task.inside(source.relative_to(self._task.folder))
            if not source.is_relative_to(self._task.folder / SEED):  # the seed is public by its author's choice
                self.sources_by_link.append(source)
        self._count += 1
        if source.is_file():
            self._size += source.stat().st_size
        if depth > rules.MAX_DEPTH or self._count > rules.MAX_FILES or self._size > MAX_PRIVATE_BYTES:
            raise BadInput(
                f"at {source}, the task passes {rules.MAX_FILES} files, "
                f"{MAX_PRIVATE_BYTES >> 30} GiB or {rules.MAX_DEPTH} levels"
            )
        if any(map(source.is_relative_to, self._avoid)):
            raise BadInput(f"{source} is private, so it cannot be given to agents or to setup")
        if source.is_dir():
            trees.make_folder(target)
            for child in source.iterdir():
                if child.name not in (*seeds.NEVER_SEEDED, ".venv"):
                    self.copy(child, target / child.name, depth + 1)
        elif source.is_file():
            shutil.copyfile(source, target)
            target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
            self.sources.append(source)
        else:
            raise BadInput(f"{source} is missing, or is not a regular file or folder")
