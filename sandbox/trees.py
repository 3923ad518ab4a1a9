"""Read-only trees that the host owns and sandboxes read."""

import compileall
import ctypes
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from py_compile import PycInvalidationMode


def write(path: Path, content: bytes, *, executable: bool = False) -> None:
    """Write a file that any uid can read, whatever the umask."""
    make_folder(path.parent)
    path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)
    return path


def sync_file_system(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), "syncfs failed")
    finally:
        os.close(descriptor)


def digest(root: Path) -> str:
    """Return SHA-256 over the name, kind and content of everything below `root`. Links are not followed."""
    total = hashlib.sha256()
    for path in sorted(root.rglob("*")):
        if path.is_symlink():
            kind = b"link"
            content = hashlib.sha256(os.fsencode(path.readlink()))
        elif path.is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256")
            kind = b"exec" if path.stat().st_mode & 0o100 else b"file"
        else:
            continue
        total.update(kind + content.digest() + os.fsencode(path.relative_to(root)) + b"\0")
    return total.hexdigest()


@contextmanager
def building(path: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `path` whole or not at all. If `path` appears meanwhile, it stands."""
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=make_folder(path.parent)))
    try:
        draft.chmod(0o755)
        yield draft
        if not path.exists():
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def stage(cache: Path, packages: Mapping[str, Path], programs: Mapping[str, bytes]) -> Path:
    """Copy Python packages and programs into `cache` for mounting, once for each version of them.

    The installed files themselves may be private to our user, or carry the wrong SELinux label.
    """
    files = dict(programs)
    for name, root in packages.items():
        files |= {f"{name}/{path.relative_to(root)}": path.read_bytes() for path in root.rglob("*.py")}
    staged = cache / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
    if not staged.exists():
        with building(staged) as draft:
            for name, content in files.items():
                write(draft / name, content, executable=name in programs)
            compileall.compile_dir(draft, quiet=2, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
            for compiled in draft.rglob("*.pyc"):
                compiled.parent.chmod(0o755)
                compiled.chmod(0o644)
    return staged
