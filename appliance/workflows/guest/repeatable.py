"""Keeps the clock and randomness out of a script, which must take the same path when it resumes.

This catches mistakes, and is no barrier. A script that gets round it only misses its own journal.
"""

from __future__ import annotations

import builtins
import datetime
import random
from types import ModuleType
from typing import Any, NoReturn

from appliance.workflows.guest.steps import WorkflowError


def _refuse(*_: object, **__: object) -> NoReturn:
    raise WorkflowError("a workflow cannot read the clock or draw at random; pass the value or a seed in its args")


class Date(datetime.date):
    today = _refuse


class DateTime(datetime.datetime):
    now = utcnow = today = _refuse


def _seeded(seed: Any = None) -> random.Random:
    return _refuse() if seed is None else random.Random(seed)


CLOCKS = [f"{name}{unit}" for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
REPLACED: dict[str, dict[str, Any]] = {
    "time": dict.fromkeys(CLOCKS, _refuse),
    "datetime": {"date": Date, "datetime": DateTime},
    "random": {**dict.fromkeys(random.__all__, _refuse), "Random": _seeded},
    "secrets": dict.fromkeys(("choice", "randbelow", "randbits", "token_bytes", "token_hex", "token_urlsafe"), _refuse),
    "uuid": dict.fromkeys(("uuid1", "uuid4"), _refuse),
}


def _import(name: str, *arguments: Any, **options: Any) -> ModuleType:
    module = builtins.__import__(name, *arguments, **options)
    if name not in REPLACED:
        return module
    copy = ModuleType(name)
    vars(copy).update({**vars(module), **REPLACED[name]})
    return copy


BUILTINS = {**vars(builtins), "__import__": _import}
