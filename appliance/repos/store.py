"""One run's commits. The methods block, so the supervisor runs them in workers."""

import hashlib
import os
import shutil
import stat
import tempfile
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, BinaryIO

import pygit2
from pydantic import Field
from pygit2.enums import FileMode, ObjectType

from appliance.errors import BadInput
from appliance.repos import checkers, diffs, packing, quarantine, rules
from appliance.repos.checkouts import NO_CHECKOUT, LastCheckout, Places
from appliance.workers import chunks
from graders import archive
from sandbox import trees

STORE = "objects.git"
MAX_FSYNCS = 64
Commit = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
"""A commit id, checked when a worker returns it because it goes into paths."""


def entries(tree: pygit2.Tree, prefix: str = "") -> Iterator[tuple[str, int, pygit2.Object]]:
    """Yield the path, mode and object of everything below `tree` but its folders."""
    for entry in tree:
        path = prefix + os.fsdecode(entry.raw_name or b"")
        if stat.S_ISDIR(entry.filemode):
            yield from entries(entry.peel(pygit2.Tree), f"{path}/")
        else:
            yield path, entry.filemode, entry


def _loose(name: str) -> str:
    return f"{name[:2]}/{name[2:]}"


def _accepted(verdict: BinaryIO) -> Iterator[tuple[ObjectType, bytes]]:
    """Yield the objects that a checker passes. Raises: BadInput, unless it ends by accepting the commit."""
    while len(header := verdict.read(quarantine.RECORD.size)) == quarantine.RECORD.size:
        kind, size = quarantine.RECORD.unpack(header)
        data = verdict.read(min(size, rules.MAX_CHECKOUT_BYTES))
        if kind == quarantine.ACCEPTED:
            return
        if kind == quarantine.REFUSED:
            raise BadInput(f"the commit is refused: {data[:1000].decode(errors='replace')}")
        yield ObjectType(kind), data
    raise BadInput("the commit is refused: checking it crashed, or took more time or memory than is allowed")


class Store:
    """A bare repository. `folder` holds only it and packs in quarantine, and is all that the checker sees."""

    def __init__(self, folder: Path, scratch: Path | None = None) -> None:
        """The last checkout is kept in `scratch`, a folder of its own that does not outlive the supervisor."""
        self._folder = folder
        self._last = scratch and LastCheckout(scratch)

    def _open(self) -> pygit2.Repository:
        return pygit2.Repository(self._folder / STORE, pygit2.enums.RepositoryOpenFlag.NO_SEARCH)

    def seed(self, files: Iterable[archive.Entry]) -> Commit:
        """Make the repository if need be, and a root commit that is the same for the same files."""
        repository = pygit2.init_repository(self._folder / STORE, bare=True)
        index = pygit2.Index()
        for path, mode, content in files:
            index.add(pygit2.IndexEntry(path, repository.create_blob(content), FileMode(mode)))
        author = pygit2.Signature("Task", "task@appliance.invalid", 946684800, 0)
        commit = repository.create_commit(None, author, author, "Seed\n", index.write_tree(repository), [])
        self._flush(None)
        return str(commit)

    def _flush(self, written: list[str] | None) -> None:
        """Make objects durable before the ledger names them. For many, one sync is far quicker than one each."""
        objects = self._folder / STORE / "objects"
        if written is None or len(written) > MAX_FSYNCS:
            trees.sync_file_system(objects)
            return
        files = [objects / _loose(name) for name in written]
        for path in {*files, *(file.parent for file in files), objects}:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """Yield a folder in which to put `pack-1.pack` and `pack-1.idx`."""
        with tempfile.TemporaryDirectory(prefix="incoming-", dir=self._folder) as folder:
            os.chmod(folder, 0o755)
            packs = Path(folder, "pack")
            packs.mkdir()
            yield packs

    def receive(self, packs: Path, tip: str, base: str | None, room: int | None = None) -> int:
        """Return the bytes of disk that the commit added, at most `room`. Raises: BadInput, with nothing stored."""
        sizes = {name: size for name, (size, _) in self._last_checkout()[1].items()}
        job = quarantine.Job(self._folder, STORE, packs.parent.name, tip, base, sizes)
        checked = trees.make_folder(packs.parent / "checked")
        waiting = pygit2.Odb(str(checked))
        stored = self._open().odb
        names: dict[str, None] = {}
        added = 0
        with checkers.check(job) as verdict:
            for kind, data in _accepted(verdict):
                name = str(waiting.write(kind, data))
                if name not in names and name not in stored:
                    added += (checked / _loose(name)).stat().st_blocks * 512
                names[name] = None
                if room is not None and added > room:
                    raise BadInput("the commit is refused: it needs more than is left of your limit on disk")
            for name in names:  # each comes after all that it refers to
                target = self._folder / STORE / "objects" / _loose(name)
                target.parent.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    os.link(checked / _loose(name), target)
            self._flush(list(names))
        shutil.rmtree(checked)
        return added

    def pack(self, tip: str, have: str | None, destination: Path) -> Path:
        """Write a compact pack, with its index beside it, of `tip` and its history less what comes with `have`."""
        repository = self._open()
        builder = pygit2.PackBuilder(repository)
        for oid in (repository[tip].id, *packing.objects(repository, tip, have)):  # it must not be empty
            builder.add(oid)
        builder.write(destination)
        return next(destination.glob("*.pack"))

    def pack_as_json(self, tip: str) -> Iterator[bytes]:
        """Yield the pack of its whole history and the index, by file name and in base64."""
        with self.incoming() as folder:
            self.pack(tip, None, folder)
            files = {path.name: b64encode(path.read_bytes()).decode() for path in folder.iterdir()}
        return chunks.as_json(files)

    def stream(self, tip: str, have: str | None) -> Iterator[bytes]:
        """Yield the objects of `pack` as a larger pack with no index, which is many times quicker to make."""
        return chunks.in_chunks(packing.stream(self._open(), tip, have, self._folder))

    def files(self, commit: str) -> Iterator[archive.Entry]:
        tree = self._open()[commit].peel(pygit2.Tree)
        return (archive.Entry(path, mode, entry.read_raw()) for path, mode, entry in entries(tree))

    def check_out(self, commit: str, path: Path) -> str:
        """Write `commit` as an archive, reading only the blobs that the last one lacks. Returns its SHA-256."""
        last, known = self._last_checkout()
        places: Places = {}
        total = hashlib.sha256()
        end = 0
        path.unlink(missing_ok=True)  # it may be the last one
        with ExitStack() as stack:
            try:
                before = stack.enter_context(last.open("rb")).fileno()
            except FileNotFoundError:
                known = {}
            file = stack.enter_context(path.open("wb", buffering=1 << 18))
            for name, mode, entry in entries(self._open()[commit].peel(pygit2.Tree)):
                blob = str(entry.id)
                content = os.pread(before, *known[blob]) if blob in known else entry.read_raw()
                for part in (archive.heading(name, mode, len(content)), content):
                    end += file.write(part)
                    total.update(part)
                places[blob] = len(content), end - len(content)
        if self._last:
            self._last.replace(path, places)
        return total.hexdigest()

    def _last_checkout(self) -> tuple[Path, Places]:
        return self._last.read() if self._last else NO_CHECKOUT

    def unpack(self, commit: str, folder: Path) -> None:
        archive.unpack(self.files(commit), str(folder))

    def put(self, content: bytes) -> str:
        name = str(self._open().create_blob(content))
        self._flush([name])
        return name

    def get(self, blob: str) -> bytes:
        return self._open().odb.read(blob)[1]

    def changed(self, before: str, after: str) -> list[str]:
        _, old, new = self._trees(before, after)
        return [os.fsdecode(delta.new_file.raw_path) for delta in old.diff_to_tree(new).deltas]

    def patch(self, before: str, after: str) -> str:
        return diffs.shown(*self._trees(before, after))

    def whole_patch(self, before: str, after: str) -> Iterator[bytes]:
        """Yield the full patch, in pieces of even size."""
        return chunks.in_chunks(diffs.whole(*self._trees(before, after)))

    def _trees(self, before: str, after: str) -> tuple[pygit2.Repository, pygit2.Tree, pygit2.Tree]:
        repository = self._open()
        return repository, repository[before].peel(pygit2.Tree), repository[after].peel(pygit2.Tree)
