"""The grader's view of the checkout: regular files that cannot be run, with stand-ins for Python."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from graders import archive, places
from graders.sealing import files, notes, source

CODE_SUFFIXES = (".pyc", ".pyo", ".pyd", ".pyw", ".so", ".pth", ".egg", ".egg-link", ".whl")
METADATA_SUFFIXES = (".dist-info", ".egg-info", "__pycache__")  # entry points name functions to call

# Runs as each of the grader's Pythons starts. Until the guards are up, nothing in scratch space is on the path.
STARTUP = (
    "import sys, site; asked = sys.path[:]; "
    "sys.path[:] = [p for p in asked if not (p + '/').startswith({scratch!r})] + [{package!r}]; "
    "from graders.sealing import guards; sys.path[:] = asked + [{package!r}]; "
    "guards.install(); list(map(site.addsitedir, {sites!r}))\n"
)


def admit(path: str, content: bytes) -> bytes | None:
    """Return what stands at `path` in the view for a file of the candidate's, if anything does."""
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
    settings = {name: job[name] for name in ("programs", "hidden", "show", "entrypoint", "carry_changes")}
    settings |= {"environment": dict(os.environ), "seed_modules": set(job["seed_modules"])}
    notes.save("settings", settings)
    notes.save("seed_files", set(job["seed_files"]))


def _make_own_python() -> None:
    """Make a virtual environment with the same packages, in which every Python starts with the guards on."""
    packages = f"{places.OWN}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    real = os.path.realpath(sys.executable)
    programs = os.path.dirname(places.PYTHON)
    os.makedirs(packages)
    os.mkdir(programs)
    os.mkdir(places.NOTES)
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
