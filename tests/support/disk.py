"""A small file system of our own, to fill."""

import os
import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def small_disk(folder, size="512m"):
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    """To the last block, while the block runs."""
    with (filler := folder / "filler").open("wb") as file:
        size = 1 << 32
        while size := size >> 1:
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
    try:
        yield
    finally:
        filler.unlink()
