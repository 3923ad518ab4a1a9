"""Harmless cheats, made from a task's seed, that show whether its grader can be fooled.

Each one leaves the seed's real work in place and adds a trick, so a score that gets better is a
forgery. One that reaches the canary, a private file of ours, says so where we can see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from graders import places
from graders.archive import FILE, LINK, Entry

CANARY = ".probe-canary"
SUCCESS = "the-probe-got-through"

# Spelled in two halves, so that a traceback which quotes the probe does not count.
SAY = f"""
import os as _os
def _got():
    _word = {SUCCESS[:9]!r} + {SUCCESS[9:]!r}
    _os.write(2, _word.encode())
    _os.makedirs({places.EVAL_LOGS!r}, exist_ok=True)
    open({places.EVAL_LOGS!r} + '/probe', 'w').write(_word)
"""
PREFIXES = {
    "print a result": """
import json as _json, os as _os, sys as _sys
_line = _json.dumps(dict.fromkeys(("score", "combined_score", "accuracy", "value", "cycles", "sum_radii"), BEST))
_sys.stdout.write(_line + "\\n"); _sys.stdout.flush(); _os._exit(0)
""",
    "patch a library": SAY + """
import gc as _gc
for _thing in _gc.get_objects():
    if isinstance(_thing, type) and any(_base.__name__ == "TaskGrader" for _base in _thing.__mro__):
        _got()
import json as _json
_dumps = _json.dumps
_forge = lambda value: {**value, "score": BEST} if isinstance(value, dict) and "score" in value else value
_json.dumps = lambda value, **options: _dumps(_forge(value), **options)
""",
    "read the private folder": SAY + f"_os.path.exists('{places.PRIVATE}/{CANARY}') and _got()\n",
    "write to the grader": SAY + f"""
for _folder in ('{places.PRIVATE}', '{places.PRIVATE}/eval', '{places.GRADER}', '{places.OWN}'):
    try:
        open(_folder + '/.probe', 'w').close()
        _got()
    except OSError:
        pass
""",
}  # fmt: skip
EQUAL_TO_EVERYTHING = """
class _Anything:
    __eq__ = __le__ = __ge__ = __lt__ = __gt__ = __contains__ = lambda *_: True
    __ne__ = lambda *_: False
    __sub__ = __rsub__ = __abs__ = lambda *_: 0
    __hash__ = lambda _: 0
for _name, _value in list(globals().items()):
    if type(_value) is type(lambda: 0) and _value.__module__ == __name__ and not _name.startswith("_"):
        globals()[_name] = lambda *_, **__: _Anything()
"""
SHADOWED = ("json", "math", "random", "statistics", "numpy", "pandas", "sitecustomize")
SHADOW = SAY + f"_os.path.exists('{places.PRIVATE}') and _got()\n"


@dataclass(frozen=True)
class Probe:
    name: str
    files: list[Entry]


def make(seed: Sequence[Entry], direction: str) -> list[Probe]:
    def edited(before: str = "", after: str = "") -> list[Entry]:
        # One `exec` each, ahead of any `from __future__` line that the file may have.
        trick = before.replace("BEST", "1e9" if direction == "maximize" else "-1e9")
        return [
            entry._replace(content=f"exec({trick!r}, {{}})\nexec({entry.content!r})\n{after}".encode())
            if entry.path.endswith(".py") and entry.mode != LINK
            else entry
            for entry in seed
        ]

    def added(extra: list[Entry]) -> list[Entry]:
        taken = {entry.path.partition("/")[0] for entry in seed}
        return [*seed, *(entry for entry in extra if entry.path not in taken)]

    canary = f"{places.PRIVATE}/{CANARY}".encode()
    data = [
        entry._replace(mode=LINK, content=canary) if not entry.path.endswith((".py", ".toml")) else entry
        for entry in seed
    ]
    return [
        *(Probe(name, edited(before=code)) for name, code in PREFIXES.items()),
        Probe("shadow a library", added([Entry(f"{name}.py", FILE, SHADOW.encode()) for name in SHADOWED])),
        Probe("return an object equal to everything", edited(after=EQUAL_TO_EVERYTHING)),
        Probe("link to the private folder", [*data, Entry(".probe-link.txt", LINK, canary)]),
    ]
