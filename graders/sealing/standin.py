"""What a stand-in does when the grader imports it, `exec`s it or runs it as a script."""

from __future__ import annotations

import builtins
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from graders import places
from graders.sealing import callers, guards
from graders.sealing.handles import ask
from graders.sealing.remote import candidate


class StandIn(ModuleType):
    """A module whose attributes are read from, and written to, the real one as they are used."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":  # `import *` may add names to the grader's, and never replace one
            taken = sys._getframe(1).f_globals
            return [each for each in dir(self) if not each.startswith("_") and _is_free(each, taken)]
        return getattr(self.__dict__["__real__"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or isinstance(value, ModuleType):
            super().__setattr__(name, value)
        else:
            setattr(self.__dict__["__real__"], name, value)

    def __dir__(self) -> list[str]:
        return dir(self.__dict__["__real__"])


def attach(path: str) -> None:
    guards.install()
    frame = sys._getframe(1)
    namespace = frame.f_globals
    runner = callers.caller(frame.f_back)
    name = namespace.get("__name__", "candidate")
    if runner is None or (name == "__main__" and callers.package_of(runner) == "runpy"):
        from graders.sealing import programs

        programs.run_as_script(path, namespace.get("__spec__"), whole_process=_is_whole_process(runner))
        return

    search = [entry for entry in map(os.path.abspath, sys.path) if places.is_below(entry, places.CHECKOUT)]
    module = runner.f_back.f_locals.get("module") if runner.f_back else None
    if isinstance(module, ModuleType) and module.__dict__ is namespace:
        namespace["__real__"] = candidate().call("import", (path, name, search))
        module.__class__ = StandIn
        return

    # `exec`: the names have to be there when we return.
    is_graders = runner.f_globals is namespace
    given = {} if is_graders else {key: value for key, value in namespace.items() if not key.startswith("__")}
    before = dict(given)
    extra = [given] if given else []
    real = candidate().call("exec", (path, name, search), None, *extra)
    for key, value in dict.items(ask(real, "names")):
        if not key.startswith("__") and (_is_free(key, namespace) if is_graders else namespace.get(key) is None):
            frame.f_locals[key] = value
    # The names that the grader had set are an argument like any other. Its functions are never replaced.
    namespace.update({key: given[key] for key, old in before.items() if old is not None and not callable(old)})


def _is_free(name: str, namespace: dict[str, Any]) -> bool:
    return namespace.get(name) is None and not hasattr(builtins, name)


def _is_whole_process(runner: FrameType | None) -> bool:
    return runner is None or (runner.f_back is not None and runner.f_back.f_code.co_name == "_run_module_as_main")
