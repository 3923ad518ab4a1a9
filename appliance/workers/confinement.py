"""What a worker gives up before it reads its first job."""

import ctypes
import os
import resource
import signal
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from appliance.workers import landlock

NOBODY = 65534
PR_SET_PDEATHSIG = 1
PR_SET_NO_NEW_PRIVS = 38
CAPABILITY_VERSION = 0x20080522
CAP_DAC_OVERRIDE = 1
CAP_KILL = 5
CAP_SETGID = 6
CAP_SETUID = 7
CAP_SYS_CHROOT = 18
KEPT_BY_ROOT = (CAP_DAC_OVERRIDE, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_CHROOT)
"""The capabilities needed to read the folders that operators name, and to `jail` a child and end it."""
KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Limits:
    seconds: float
    """Processor time."""
    memory: int
    """Bytes of address space."""

    @property
    def deadline(self) -> float:
        """Return the limit in wall-clock seconds, which ends a job that is blocked, such as on a pipe."""
        return 10 * self.seconds


QUICK = Limits(5, 1 << 30)
ORDINARY = Limits(60, 2 << 30)
BULK = Limits(600, 4 << 30)


@dataclass(frozen=True)
class Folders:
    """A worker can read any file outside the `secret` folders, and write only in the `writable` ones."""

    secret: tuple[Path, ...]
    writable: tuple[Path, ...]
    temporary: Path

    @cached_property
    def _real_secrets(self) -> list[Path]:
        return [folder.resolve() for folder in self.secret]

    def _around_secrets(self) -> list[Path]:
        return sorted({parent for folder in self._real_secrets for parent in folder.parents})

    def readable(self) -> Iterator[str]:
        """Yield every path beside those that lead to a secret, since Landlock can only allow."""
        parents = self._around_secrets()
        closed = {str(path) for path in (*parents, *self._real_secrets, *KERNEL_FOLDERS)}
        for parent in parents:
            with suppress(PermissionError), os.scandir(parent) as entries:
                yield from (entry.path for entry in entries if entry.path not in closed and not entry.is_symlink())
        yield from ("/dev/null", "/dev/urandom", "/dev/shm")

    def stamp(self) -> list[int]:
        """Return a value that changes whenever `readable` does."""
        return [parent.stat().st_mtime_ns for parent in self._around_secrets()]


def confine(folders: Folders | None) -> None:
    end_with_parent()
    Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _check(_libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    if folders:
        writable = (*folders.writable, folders.temporary)
        for folder in writable:
            with suppress(OSError):  # on a full disk, a job that only reads must still run
                folder.mkdir(exist_ok=True)
        tempfile.tempdir = str(folders.temporary)
        landlock.restrict(folders.readable(), (str(folder) for folder in writable if folder.is_dir()))
    if os.geteuid() == 0:
        _drop_capabilities()


def limit(limits: Limits) -> None:
    """Set the limits of the next job.

    When its time is up, SIGPROF ends the process, even in the middle of a library's call.
    """
    signal.setitimer(signal.ITIMER_PROF, limits.seconds)
    ceiling = resource.getrlimit(resource.RLIMIT_AS)[1]
    if ceiling == resource.RLIM_INFINITY or ceiling > BULK.memory:
        ceiling = BULK.memory
    resource.setrlimit(resource.RLIMIT_AS, (min(limits.memory, ceiling), ceiling))


def jail(folder: Path, limits: Limits) -> None:
    """Permanently give up writing files and starting processes.

    Under root, also become nobody and see `folder` alone.
    """
    os.chdir(folder)
    if os.geteuid() == 0:
        os.chroot(".")
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    end_with_parent()
    for kind, most in (
        (resource.RLIMIT_AS, limits.memory),
        (resource.RLIMIT_CPU, int(limits.seconds)),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NPROC, 0),
    ):
        resource.setrlimit(kind, (most, most))


def end_with_parent() -> None:
    _check(_libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0))
    held = ctypes.create_string_buffer(24)
    _check(_libc.capget(header, held))
    kept = struct.unpack("6I", held.raw)[1] & sum(1 << number for number in KEPT_BY_ROOT)
    _check(_libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
