"""Reads the limits and counters of a process's control group, version 1 or 2."""

from collections.abc import Mapping
from pathlib import Path

from sandbox.spec import Usage

ROOT = Path("/sys/fs/cgroup")
UNLIMITED = 1 << 62  # version 1 spells "no limit" as a number above this


class Cgroup:
    def __init__(self, pid: int) -> None:
        paths: dict[str, str] = {}
        for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
        self._unified = "memory" not in paths
        self._folders = {
            name: ROOT / paths[""] if self._unified else ROOT / name / paths.get(name, "")
            for name in ("cpu", "cpuacct", "memory", "pids")
        }

    def _read(self, name: str) -> list[str]:
        try:
            return (self._folders[name.partition(".")[0]] / name).read_text().split()
        except OSError:  # the controller is off, or the group went with its last process
            return []

    def _number(self, name: str) -> int | None:
        words = self._read(name)
        return int(words[0]) if words and words[0].isdigit() and int(words[0]) < UNLIMITED else None

    def _counter(self, name: str, key: str) -> int:
        words = self._read(name)
        return int(words[words.index(key) + 1]) if key in words else 0

    def memory(self) -> int | None:
        return self._number("memory.max" if self._unified else "memory.limit_in_bytes")

    def swap(self) -> int | None:
        if self._unified:
            return self._number("memory.swap.max")
        both = self._number("memory.memsw.limit_in_bytes")
        memory = self.memory()
        return None if both is None or memory is None else both - memory

    def pids(self) -> int | None:
        return self._number("pids.max")

    def processes(self) -> list[int]:
        return [int(process) for process in (self._folders["pids"] / "cgroup.procs").read_text().split()]

    def threads(self) -> list[int]:
        listing = self._folders["pids"] / ("cgroup.threads" if self._unified else "tasks")
        return [int(thread) for thread in listing.read_text().split()]

    def cpus(self) -> float | None:
        words = self._read("cpu.max") or self._read("cpu.cfs_quota_us") + self._read("cpu.cfs_period_us")
        return int(words[0]) / int(words[1]) if words and words[0].isdigit() else None

    def usage(self) -> Usage:
        cpu = self._counter("cpu.stat", "usage_usec") * 1000 if self._unified else self._number("cpuacct.usage")
        return {
            "memory": self._number("memory.current" if self._unified else "memory.usage_in_bytes"),
            "pids": self._number("pids.current"),
            "cpu_seconds": cpu / 1e9 if cpu else None,
        }

    def exhausted(self) -> str | None:
        if self._counter("memory.events" if self._unified else "memory.oom_control", "oom_kill"):
            return "memory"
        return "processes" if self._counter("pids.events", "max") else None


class ReportedCgroup(Cgroup):
    """A control group on another machine, from the text of its files."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._unified = "memory.max" in files

    def _read(self, name: str) -> list[str]:
        return self._files.get(name, "").split()
