"""Nothing in scratch space, where the view is, can take the place of a module that the grader relies on."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from graders import places
from graders.sealing import callers, notes, pickles

IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external")


class Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:  # a submodule: its package has been through here
            if name.startswith("numpy."):
                pickles.simplify_arrays()
            return None
        trusted = [entry for entry in sys.path if not places.is_below(os.path.abspath(entry), places.SCRATCH)]
        if len(trusted) == len(sys.path):
            return None
        # 1. What is installed comes first.
        installed = [entry for entry in trusted if not entry.startswith("/input/")]
        later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]
        for spec in (_find(name, installed), *(finder.find_spec(name, None) for finder in later)):
            if spec:
                return spec
        # 2. A module of the task's seed is found as the grader's own path says.
        if name in notes.settings()["seed_modules"]:
            return None
        # 3. One that an agent added comes after the grader's own, and does not satisfy a library's optional import.
        if spec := _find(name, trusted):
            return spec
        importer = callers.caller(sys._getframe(), *IMPORT_MACHINERY)
        if callers.is_library(importer) and callers.package_of(importer) not in (
            "runpy",
            "unittest",
            "_pytest",
            "multiprocessing",
        ):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


def _find(name: str, path: list[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path)
    if spec and spec.submodule_search_locations is not None:
        # A namespace package would otherwise follow sys.path into the view.
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    return spec


def install() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)
    # A zip file on the path could hold bytecode.
    sys.path_hooks[:] = [hook for hook in sys.path_hooks if getattr(hook, "__name__", "") != "zipimporter"]
