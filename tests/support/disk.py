"""A small file system of our own, to fill."""

import shutil
import subprocess
from contextlib import contextmanager


@contextmanager
def small_disk(folder, size="512m"):
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _resize(disk, size):
    assert disk.is_mount()
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], capture_output=True)


def top_up(disk):
    """Leave no free block. Shrinking it does what a filler would, with no memory spent."""
    while (usage := shutil.disk_usage(disk)).free:
        _resize(disk, usage.used)


@contextmanager
def filled(disk):
    size = shutil.disk_usage(disk).total
    top_up(disk)
    try:
        yield
    finally:
        _resize(disk, size)


def left_mounted(folder):
    """The mounts below `folder`, and the files there that a loop device has."""
    mounts = subprocess.check_output(["findmnt", "--raw", "--noheadings", "--output=TARGET"], text=True)
    loops = subprocess.check_output(["losetup", "--raw", "--noheadings", "--output=BACK-FILE"], text=True)
    return [line for line in (mounts + loops).splitlines() if line.startswith(f"{folder}/")]
