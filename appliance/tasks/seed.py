"""What agents start from: files of the task's folder, or of one commit elsewhere, and never a private one."""

import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pygit2

from appliance.errors import BadInput
from appliance.repos import rules
from appliance.repos.foreign import open_repository
from appliance.repos.store import entries
from appliance.tasks.loading import Task
from graders.archive import EXECUTABLE, FILE, LINK, Entry

NEVER_SEEDED = (".git", "__pycache__", ".DS_Store")


@dataclass
class Seed:
    files: dict[str, Entry] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    size: int = 0
    origin: str | None = None
    """The commit of another repository that it was taken from."""

    def make_room(self, path: str, size: int) -> None:
        self.size += size
        if self.size > rules.MAX_CHECKOUT_BYTES:
            excess = f"the files pass the limit of {rules.MAX_CHECKOUT_BYTES >> 20} MiB in all"
        elif len(self.files) >= rules.MAX_FILES:
            excess = f"there are more than the limit of {rules.MAX_FILES} files"
        elif path.count("/") >= rules.MAX_DEPTH - 1:
            excess = f"folders nest past the limit of {rules.MAX_DEPTH} levels"
        else:
            return
        raise BadInput(f"at {path}, {excess}; leave some out with .gitignore. A task can use task.mounts for data")

    def add(self, entry: Entry) -> None:
        for name in entry.path.split("/"):
            if reason := rules.why_refused(os.fsencode(name), entry.mode):
                raise BadInput(f"the seed's {entry.path!r} {reason}")
        self.files[entry.path] = entry


def collect(task: Task, withheld: list[Path], repository: Path | None, commit: str) -> Seed:
    """Gather a task's seed. `withheld` are resolved paths that agents must not see."""
    seed = Seed()
    overlay = task.inside("seed")
    if repository:
        _from_commit(seed, repository, commit, [*withheld, task.folder])
    elif base := _base(task, overlay):
        _from_folder(seed, base, [*withheld, overlay])
    if overlay.is_dir():
        _from_folder(seed, overlay, withheld)
    folders = {str(parent) for path in seed.files for parent in Path(path).parents}
    if clash := folders & seed.files.keys():
        raise BadInput(
            f"{min(clash)} is a file on one side and a folder on the other, between seed/ and the repository"
        )
    return seed


def of_folder(root: Path) -> Seed:
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder")
    seed = Seed()
    _from_folder(seed, root.resolve(), [])
    return seed


def of_commit(repository: Path, commit: str) -> Seed:
    seed = Seed()
    _from_commit(seed, repository, commit, [])
    return seed


def _base(task: Task, overlay: Path) -> Path | None:
    written = task.config.workspace.repo_path
    try:
        base = task.inside(written, "workspace", "repo_path")
    except BadInput as outside:
        raise BadInput(f"{outside}; to seed from another repository, give --repo") from None
    if overlay.is_dir() and (base in (task.folder, overlay) or not base.exists()):
        return None  # CORAL's tasks often spell their own seed/ from some other working directory
    if not base.is_dir():
        raise task.document.fault(
            ("workspace", "repo_path"), f"there is no folder {written}, and no seed/ beside the task"
        )
    return base


def _from_folder(seed: Seed, root: Path, withheld: list[Path]) -> None:
    def is_withheld(path: Path) -> bool:
        return any(path.is_relative_to(private) for private in withheld)

    def walk(folder: Path, ignorer: pygit2.Repository) -> Iterator[Entry]:
        for path in sorted(folder.iterdir()):
            name = str(path.relative_to(root))
            status = path.lstat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if path.name in NEVER_SEEDED:
                continue
            if is_withheld(path) or ignorer.path_is_ignored(f"{name}/" if is_folder else name):
                seed.left_out.append(f"{name} ({'private' if is_withheld(path) else 'in .gitignore'})")
                continue
            seed.make_room(name, 0 if is_folder else status.st_size)
            if is_folder:
                yield from walk(path, ignorer)
            elif stat.S_ISLNK(status.st_mode):
                target = Path(os.path.realpath(path))
                if not target.is_relative_to(root) or is_withheld(target):
                    raise BadInput(f"{path} is a link that leads out of the seed; copy the file in, or remove the link")
                yield Entry(name, LINK, os.fsencode(os.path.relpath(target, folder)))
            elif stat.S_ISREG(status.st_mode):
                yield Entry(name, EXECUTABLE if status.st_mode & 0o100 else FILE, path.read_bytes())
            else:
                raise BadInput(f"{path} is not a regular file, a folder or a link")

    if is_withheld(root):
        raise BadInput(f"the seed {root} is itself private")
    with tempfile.TemporaryDirectory() as empty:  # a repository of our own, so that no .git of the task's is read
        ignorer = pygit2.init_repository(empty, bare=True)
        ignorer.workdir = str(root)
        for entry in walk(root, ignorer):
            seed.add(entry)


def _from_commit(seed: Seed, path: Path, commit: str, withheld: list[Path]) -> None:
    try:
        repository = open_repository(path)
        found = repository.revparse_single(commit).peel(pygit2.Commit)
    except (pygit2.GitError, KeyError, ValueError):
        remedy = "; if it is new, make a first commit" if commit == "HEAD" else ""
        raise BadInput(f"{path} is not a Git repository with a commit {commit}{remedy}") from None
    seed.origin = str(found.id)
    root = Path(repository.workdir or path).resolve()
    private = [each.relative_to(root) for each in withheld if each.is_relative_to(root) and each != root]
    for name, mode, entry in entries(found.tree):
        if mode == rules.SUBMODULE or any(map(Path(name).is_relative_to, private)):
            seed.left_out.append(f"{name} ({'a submodule' if mode == rules.SUBMODULE else 'part of the task'})")
        else:
            seed.make_room(name, repository.odb.read_header(entry.id)[1])
            seed.add(Entry(name, mode, entry.read_raw()))
    if not repository.is_bare:
        seed.left_out += [f"{name} (not committed)" for name in repository.status(untracked_files="normal")]
