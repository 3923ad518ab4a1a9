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


def top_up(disk):
    """Take every free block, by halves: asking for more than is left gets nothing."""
    assert disk.is_mount()
    with (disk / "filler").open("ab") as file:
        while free := (space := os.statvfs(disk)).f_bavail * space.f_frsize:
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, free // 2 + 1)


@contextmanager
def filled(disk):
    top_up(disk)
    try:
        yield
    finally:
        (disk / "filler").unlink()
