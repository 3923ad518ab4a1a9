"""One run's commits. The methods block, so callers run them in threads."""

import hashlib
import os
import stat
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, ObjectType

from appliance.errors import BadInput
from appliance.repos import packing, quarantine, rules
from appliance.repos.inspectors import Inspectors
from graders import archive
from sandbox import trees

STORE = "objects.git"
MAX_FSYNCS = 64
MAX_DIFF = 1 << 20


def entries(tree: pygit2.Tree, prefix: str = "") -> Iterator[tuple[str, int, pygit2.Object]]:
    """The path, mode and object of everything below `tree` but its folders."""
    for entry in tree:
        path = prefix + os.fsdecode(entry.raw_name or b"")
        if stat.S_ISDIR(entry.filemode):
            yield from entries(entry.peel(pygit2.Tree), f"{path}/")
        else:
            yield path, entry.filemode, entry


class Checkout:
    """An open archive, and the size and offset of each blob in it. Copying one is far quicker than inflating it."""

    def __init__(self) -> None:
        self.blobs: dict[str, tuple[int, int]] = {}
        self._descriptor = -1

    def open(self, path: Path) -> None:
        """It stays readable once the path is removed, for as long as any thread holds this object."""
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, blob: str) -> bytes | None:
        return os.pread(self._descriptor, *self.blobs[blob]) if blob in self.blobs else None


class Store:
    """`folder` holds nothing but the repository and packs in quarantine: it is all that the checker sees."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest = Checkout()

    def _open(self) -> pygit2.Repository:
        return pygit2.Repository(self._folder / STORE, pygit2.enums.RepositoryOpenFlag.NO_SEARCH)

    def seed(self, files: Iterable[archive.Entry]) -> str:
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
            return trees.sync_file_system(objects)
        files = [objects / name[:2] / name[2:] for name in written]
        for path in {*files, *(file.parent for file in files), objects}:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """A folder in which to put `pack-1.pack` and `pack-1.idx`."""
        with tempfile.TemporaryDirectory(prefix="incoming-", dir=self._folder) as folder:
            os.chmod(folder, 0o755)
            (packs := Path(folder, "pack")).mkdir()
            yield packs

    def receive(self, inspectors: Inspectors, packs: Path, tip: str, base: str | None) -> None:
        """Raises: BadInput, if the commit is refused."""
        job = {"folder": str(self._folder), "store": STORE, "incoming": packs.parent.name, "tip": tip, "base": base}
        sizes = {name: size for name, (size, _) in self._latest.blobs.items()}
        database, written = self._open().odb, list[str]()
        with inspectors.inspect(job | {"sizes": sizes}) as verdict:
            while len(header := verdict.read(quarantine.RECORD.size)) == quarantine.RECORD.size:
                kind, size = quarantine.RECORD.unpack(header)
                data = verdict.read(min(size, rules.MAX_CHECKOUT_BYTES))
                if kind == quarantine.ACCEPTED:
                    return self._flush(written)
                if kind == quarantine.REFUSED:
                    raise BadInput(f"the commit is refused: {data[:1000].decode(errors='replace')}")
                written.append(str(database.write(ObjectType(kind), data)))
        raise BadInput("the commit is refused: checking it crashed, or took more time or memory than is allowed")

    def pack(self, tip: str, have: str | None, destination: Path) -> Path:
        """A compact pack, with its index beside it, of `tip` and its history less what comes with `have`."""
        builder = pygit2.PackBuilder(repository := self._open())
        for oid in (repository[tip].id, *packing.objects(repository, tip, have)):  # it must not be empty
            builder.add(oid)
        builder.write(destination)
        return next(destination.glob("*.pack"))

    def stream(self, tip: str, have: str | None) -> Iterator[bytes]:
        """The same objects in a larger pack with no index, which is many times quicker to make."""
        yield from packing.stream(self._open(), tip, have, self._folder)

    def files(self, commit: str) -> Iterator[archive.Entry]:
        tree = self._open()[commit].peel(pygit2.Tree)
        return (archive.Entry(path, mode, entry.read_raw()) for path, mode, entry in entries(tree))

    def check_out(self, commit: str, path: Path) -> str:
        """Write `commit` as an archive, reading only the blobs that the last one lacks. Returns its SHA-256."""
        before, after, total, end = self._latest, Checkout(), hashlib.sha256(), 0
        path.unlink(missing_ok=True)  # it may be the last one
        with path.open("wb", buffering=1 << 18) as file:
            for name, mode, entry in entries(self._open()[commit].peel(pygit2.Tree)):
                content = before.read(blob := str(entry.id)) or entry.read_raw()
                for part in (archive.heading(name, mode, len(content)), content):
                    end += file.write(part)
                    total.update(part)
                after.blobs[blob] = len(content), end - len(content)
        after.open(path)
        self._latest = after
        return total.hexdigest()

    def put(self, content: bytes) -> str:
        self._flush([name := str(self._open().create_blob(content))])
        return name

    def get(self, blob: str) -> bytes:
        return self._open().odb.read(blob)[1]

    def changed(self, before: str, after: str) -> list[str]:
        deltas = self._diff(before, after).deltas
        return [os.fsdecode(delta.new_file.raw_path) for delta in deltas]

    def patch(self, before: str, after: str) -> str:
        text = bytearray()
        for patch in self._diff(before, after):
            text += patch.data if patch else b""
            if len(text) > MAX_DIFF:
                return text[:MAX_DIFF].decode(errors="replace") + "\n[cut at 1 MiB]\n"
        return text.decode(errors="replace")

    def _diff(self, before: str, after: str) -> pygit2.Diff:
        repository = self._open()
        return repository[before].peel(pygit2.Tree).diff_to_tree(repository[after].peel(pygit2.Tree))
