"""The grader's view of the checkout: regular files that cannot be run, with stand-ins for Python."""

from __future__ import annotations

import marshal
import os
import site
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

from graders import archive, places
from graders.sealing import files, guards, source

CODE_SUFFIXES = (".pyc", ".pyo", ".pyd", ".pyw", ".so", ".pth", ".egg", ".egg-link", ".whl")
METADATA_SUFFIXES = (".dist-info", ".egg-info", "__pycache__")  # entry points name functions to call
MIN_SECRET_LINE = 12
HIDDEN = "[hidden: the task has private data]"

# Runs as each of the grader's Pythons starts. Until the guards are up, nothing in scratch space is on the path.
STARTUP = (
    "import sys, site; asked = sys.path[:]; "
    "sys.path[:] = [p for p in asked if not (p + '/').startswith({scratch!r})] + [{package!r}]; "
    "from graders.sealing import guards; sys.path[:] = asked + [{package!r}]; "
    "guards.install(); list(map(site.addsitedir, {sites!r}))\n"
)


def admit(path: str, content: bytes) -> bytes | None:
    """What stands at `path` in the view for a file of the candidate's, if anything does."""
    if path.endswith(CODE_SUFFIXES) or content.startswith(files.NATIVE):
        return None
    if any(suffix in path.lower() for suffix in METADATA_SUFFIXES):
        return None
    return source.stand_in(path, len(content)) if path.endswith(".py") else content


def _admitted(entries: Iterable[archive.Entry]) -> Iterator[archive.Entry]:
    for name, mode, content in entries:
        if mode != archive.LINK and (kept := admit(f"{places.CHECKOUT}/{name}", content)) is not None:
            yield archive.Entry(name, archive.FILE, kept)


def prepare(job: dict[str, Any]) -> None:
    archive.unpack(_admitted(archive.read(places.ARCHIVE)), places.CHECKOUT)
    _make_own_python()
    settings = {name: job[name] for name in ("programs", "hidden", "entrypoint")}
    for path, value in (
        (places.SETTINGS, settings | {"environment": dict(os.environ), "seed_modules": set(job["seed_modules"])}),
        (places.FROZEN, set(job["frozen"])),
    ):
        with open(path, "wb") as file:
            marshal.dump(value, file)
    guards.install()


def _make_own_python() -> None:
    """A virtual environment with the same packages, in which every Python starts with the guards on."""
    packages = f"{places.OWN}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    real, programs = os.path.realpath(sys.executable), os.path.dirname(places.PYTHON)
    os.makedirs(packages)
    os.mkdir(programs)
    os.mkdir(places.UNSEALABLE)
    for name in ("python", "python3"):
        os.symlink(real, f"{programs}/{name}")
    with open(f"{places.OWN}/pyvenv.cfg", "w") as file:
        file.write(f"home = {os.path.dirname(real)}\n")
    with open(f"{packages}/sealing.pth", "w") as file:
        package = os.path.dirname(os.path.dirname(places.__file__))
        file.write(STARTUP.format(scratch=f"{places.SCRATCH}/", package=package, sites=site.getsitepackages()))
        file.writelines(f"{folder}\n" for folder in places.GRADER_PATH)
    sys.executable = places.PYTHON
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"


def outgoing(roots: Iterable[str]) -> list[tuple[str, bytes]]:
    """What the grader has written there. Its Python stays: that is test code, or a copy of a stand-in."""
    return [(path, content) for path, content in files.unsynced(roots) if not path.endswith(".py")]


def accept(path: Any, content: bytes, roots: Collection[str]) -> None:
    """Take in a file that the candidate wrote, under the same rules as one that it submitted."""
    if not files.is_shareable(path) or not any(places.is_below(path, root) for root in roots):
        return
    is_graders_own = path.endswith(".py") and os.path.exists(path) and source.real_size(path) is None
    if is_graders_own or os.path.relpath(path, places.CHECKOUT) in _frozen():
        return
    if (kept := admit(path, content)) is not None:
        files.put(path, kept)


@cache
def _frozen() -> set[str]:
    with open(places.FROZEN, "rb") as file:
        return set(marshal.load(file))


def note_printed(output: bytes) -> None:
    with open(places.PRINTED, "ab") as file:
        file.write(output)


def review(report: dict[str, Any]) -> dict[str, Any]:
    """Withdraw a score that sealing has made meaningless, and keep what the candidate printed from its agent."""
    if marks := [f"{places.UNSEALABLE}/{name}" for name in os.listdir(places.UNSEALABLE)]:
        with open(min(marks, key=os.path.getmtime)) as file:
            return {"unsealable": file.read()}
    if not os.path.exists(places.PRINTED):
        return report
    with open(places.PRINTED, errors="replace") as file:
        starts = {line[:MIN_SECRET_LINE] for line in map(str.strip, file) if len(line) >= MIN_SECRET_LINE}

    def redact(text: str) -> str:
        """Cut each line where it begins to quote the candidate."""
        lines = text.split("\n")
        for number, line in enumerate(lines):
            at = next((at for at in range(len(line)) if line[at : at + MIN_SECRET_LINE] in starts), None)
            lines[number] = line if at is None else line[:at] + HIDDEN
        return "\n".join(lines)

    for part in report.get("parts", {}).values():
        part["explanation"] = redact(part["explanation"])
    logs = {name: redact(text) for name, text in report["logs"].items()}
    return report | {"feedback": redact(report.get("feedback", "")), "logs": logs}
