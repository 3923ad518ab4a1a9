"""Asks the kernel to run a thread soon after it wakes, on a host whose processors are all busy."""

import ctypes
import os
import struct

SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
ATTRIBUTES = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
RESET_ON_FORK = 1
SHORTEST_SLICE_NANOSECONDS = 100_000


def prefer_short_waits() -> None:
    """Give the calling thread short time slices. Its share of the processor stays the same, so anyone may ask.

    Linux 6.12 and later let such a thread interrupt others. Earlier kernels and gVisor ignore the request.
    """
    if number := SCHED_SETATTR.get(os.uname().machine):
        wanted = ATTRIBUTES.size, os.SCHED_OTHER, RESET_ON_FORK, os.nice(0), 0, SHORTEST_SLICE_NANOSECONDS, 0, 0
        ctypes.CDLL(None).syscall(number, 0, ATTRIBUTES.pack(*wanted), 0)
