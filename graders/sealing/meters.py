"""CPU time and memory are counted for each process, so the grader's own meters would miss the candidate's work."""

from __future__ import annotations

import _tracemalloc
import os
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from graders.sealing import callers, notes

CLOCKS = ("process_time", "process_time_ns", "thread_time", "thread_time_ns")

_started: set[str] = set()
"""The meters that are running: a clock from when it is first read, the others from the start."""
_spoiled: set[str] = set()
"""Those that were running while the candidate was."""


def note_call() -> None:
    _spoiled.update(_started)
    if _tracemalloc.is_tracing():
        _spoiled.add("tracemalloc")


def _read(meter: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if not callers.is_library(callers.caller(sys._getframe(), "timeit", "tracemalloc")):
        is_of_children = arguments == (resource.RUSAGE_CHILDREN,)
        if meter in _spoiled or (is_of_children and notes.has(notes.ANSWERED)):
            notes.refuse(
                f"it measures with {meter}, which misses the candidate's sandbox. Time calls with "
                "time.perf_counter, and limit memory with the policy's candidate.limits.memory"
            )
        if meter != "tracemalloc":
            _started.add(meter)
    return function(*arguments)


def install() -> None:
    meters = [(time, name, f"time.{name}") for name in CLOCKS]
    meters += [(os, "times", "os.times"), (resource, "getrusage", "resource.getrusage")]
    meters += [(_tracemalloc, name, "tracemalloc") for name in ("get_traced_memory", "_get_traces")]
    for module, name, meter in meters:
        setattr(module, name, partial(_read, meter, getattr(module, name)))
    _started.add("resource.getrusage")
