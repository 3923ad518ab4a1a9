"""Landlock lets any process give up access to files. See landlock(7)."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

# These system calls have the same numbers on every architecture.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446
ASK_VERSION = 1
PATH_BENEATH = 1
EXECUTE = 1 << 0
READ_FILE = 1 << 2
READ_DIR = 1 << 3
MAKE_CHAR = 1 << 6
MAKE_BLOCK = 1 << 11
BIND_AND_CONNECT_TCP = 0b11
ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_libc = ctypes.CDLL(None, use_errno=True)


def _version() -> int:
    return int(_libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), ASK_VERSION))


def is_available() -> bool:
    """Return whether the kernel has Landlock 2 (Linux 5.19). The first version forbids every move between folders."""
    return _version() >= 2


def restrict(readable: Iterable[str], writable: Iterable[str]) -> None:
    """From now on, read and write only below these paths, run no program, and trace no process outside.

    Newer kernels also take away TCP, and signals to processes outside.
    """
    if not is_available():
        return
    rights = 15 if _version() >= 3 else 14  # the third version added truncation
    handled = ((1 << rights) - 1) & ~READ_DIR
    network = BIND_AND_CONNECT_TCP if _version() >= 4 else 0
    scopes = ABSTRACT_SOCKETS_AND_SIGNALS if _version() >= 6 else 0
    ruleset = _call(CREATE_RULESET, struct.pack("QQQ", handled, network, scopes), ctypes.c_size_t(24), 0)
    try:
        for path in readable:
            with suppress(OSError):  # it has gone, or is closed to us anyway
                _allow(ruleset, path, READ_FILE, os.O_NOFOLLOW)
        for path in writable:
            _allow(ruleset, path, handled & ~(EXECUTE | MAKE_CHAR | MAKE_BLOCK), os.O_DIRECTORY)
        _call(RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int, flags: int) -> None:
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        _call(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(number: int, *arguments: object) -> int:
    result: int = _libc.syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
