"""What init asks of the kernel that it runs on."""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import socket
import struct
import time
from contextlib import suppress

TYPE_CHECKING = False  # as in init
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_GET_NO_NEW_PRIVS = 39
CGROUP = "/sys/fs/cgroup"
_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, first: int = 0, second: int = 0) -> int:
    result: int = _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0)))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"prctl({option})")
    return result


def set_traceable(traceable: bool) -> None:
    """Set whether this process can be traced. The command shares init's uid, and could otherwise read its memory."""
    _prctl(PR_SET_DUMPABLE, traceable)


def describe() -> dict[str, Any]:
    """Return init's own report, for sandboxes that the host cannot look into."""
    report: dict[str, Any] = {
        "no_new_privs": _prctl(PR_GET_NO_NEW_PRIVS) == 1,
        "links": [name for _, name in socket.if_nameindex()],
        "process_limit": resource.getrlimit(resource.RLIMIT_NPROC)[1],
    }
    for name in ("self/status", "self/mountinfo", "net/route"):
        with open(f"/proc/{name}") as file:
            report[os.path.basename(name)] = file.read()
    return report


class Watch:
    """Notices that a limit was reached, so that the record can name it."""

    def __init__(self, scratch: list[str], inodes: int | None, pids: int | None, memory: bool, seconds: float) -> None:
        """`inodes`, `pids` and `memory` are given where the kernel keeps no count that the host could read."""
        self._scratch = scratch
        self._inodes = inodes
        self._pids = pids
        self._seconds = seconds
        self._memory = memory
        self._due = 0.0

    def note_exit(self) -> None:
        """Look once more, counting the command: it may have ended because it could not fork."""
        self._due = 0
        self._pids = self._pids and self._pids - 1

    def exhausted(self) -> str | None:
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + self._seconds
        if any(map(self._full, self._scratch)):
            return "disk"
        if self._memory and _killed_for_memory():
            return "memory"
        return "processes" if self._pids and _count_tasks() >= self._pids else None

    def _full(self, folder: str) -> bool:
        space = os.statvfs(folder)
        if space.f_bavail == 0:
            return True
        if self._inodes is None:
            return space.f_favail == 0
        return sum(len(folders) + len(files) for _, folders, files in os.walk(folder)) >= self._inodes


def _killed_for_memory() -> bool:
    for name in ("memory.events", "memory/memory.oom_control"):  # versions 2 and 1
        with suppress(OSError), open(f"{CGROUP}/{name}") as file:
            return any(line.startswith("oom_kill ") and int(line.split()[1]) for line in file)
    return False


def _count_tasks() -> int:
    count = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            count += len(os.listdir(f"/proc/{pid}/task"))
        except OSError:
            continue
    return count


# Machine: audit architecture, then the numbers of (socket, socketpair), clone, unshare, (add_key, request_key, keyctl).
_MACHINES = {
    "x86_64": (0xC000003E, (41, 53), 56, 272, (248, 249, 250)),
    "aarch64": (0xC00000B7, (198, 199), 220, 97, (217, 218, 219)),
}
_IO_URING_SETUP = 425
_CLONE3 = 435
_X32_CALLS = 0x40000000
_CLONE_NEWUSER = 0x10000000
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_BITS = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL_WITH = 0x00050000


def has_io_uring() -> bool:
    """Return whether io_uring is available. If it is, asking for an empty ring fails only for its arguments."""
    return bool(_libc.syscall(_IO_URING_SETUP, 0, 0) >= 0 or ctypes.get_errno() not in (errno.ENOSYS, errno.EPERM))


def restrict_system_calls(families: Sequence[int] = _FAMILIES) -> None:
    """Add a seccomp filter to the engine's own, closing what some engines leave open.

    A new user namespace would hand out capabilities. Keyrings and socket families such as vsock are
    not confined by namespaces. io_uring and clone3 take arguments that seccomp cannot see.
    """
    architecture, socket_calls, clone, unshare, keyrings = _MACHINES[os.uname().machine]
    allow = (_RETURN, 0, 0, _ALLOW)
    forbid = (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM)
    absent = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
    load_number, load_architecture, load_argument = ((_LOAD, 0, 0, offset) for offset in (0, 4, 16))

    def when(value: int, *then: tuple[int, int, int, int]) -> list[tuple[int, int, int, int]]:
        return [(_IF_EQUAL, 0, len(then), value), *then]

    program = [load_architecture, (_IF_EQUAL, 1, 0, architecture), absent]
    program += [load_number, (_IF_BITS, 0, 1, _X32_CALLS), absent]
    for call in (_IO_URING_SETUP, _CLONE3, *keyrings):
        program += when(call, absent)
    for call in (clone, unshare):
        program += when(call, load_argument, (_IF_BITS, 0, 1, _CLONE_NEWUSER), forbid, allow)
    for call in socket_calls:
        program += when(call, load_argument, *(step for family in families for step in when(family, allow)), forbid)
    program.append(allow)

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _prctl(PR_SET_SECCOMP, 2, ctypes.addressof(header))
