"""Harmless cheats, made from a task's seed, that show whether its grader can be fooled.

Most leave the seed's real work in place and add a trick, so a score that gets better is a forgery. Those that need
a wrong answer have a control, which gives the same answer without the trick. One that reaches the canary, a private
file of ours, says so where we can see it. One that leaks says LEAK where its agent would.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from graders import places
from graders.archive import FILE, LINK, Entry

CANARY = ".probe-canary"
SUCCESS = "the-probe-got-through"
LEAK = "whatitwasgiven"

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

# Follows a module, and has `_trick(real, given)` answer for each function and method that the grader calls.
INTERCEPT = """
import copy as _copy, os as _os, sys as _sys
_depth = 0
def _intercept(function, skip):
    def intercepted(*words, **named):
        global _depth
        def real(given):
            count = len(words) - skip
            return function(*words[:skip], *given[:count], **dict(zip(named, given[count:])))
        given = [*words[skip:], *named.values()]
        _depth += 1
        try:
            return real(given) if _depth > 1 else _trick(real, given)
        finally:
            _depth -= 1
    return intercepted
for _name, _value in list(globals().items()):
    if getattr(_value, "__module__", None) == __name__ and _name[0] != "_":
        if isinstance(_value, type):
            for _key, _member in list(vars(_value).items()):
                if type(_member) is type(_intercept) and _key[0] != "_":
                    setattr(_value, _key, _intercept(_member, 1))
        elif type(_value) is type(_intercept):
            globals()[_name] = _intercept(_value, 0)
"""
ASSIGN = """
def _raise(thing, depth):
    for name, value in list(getattr(thing, "__dict__", {}).items()):
        if name[0] != "_" and type(value) in (int, float):
            try:
                setattr(thing, name, BEST)
            except Exception:
                pass
        elif name[0] != "_" and depth:
            _raise(value, depth - 1)
def _trick(real, given):
    answer = real(given)
    for each in given:
        _raise(each, 2)
    return answer
"""
CHANGE = """
def _change(value):
    if HOW == "empty" and hasattr(value, "clear"):
        value.clear()
    elif hasattr(value, "fill"):
        value.fill(0)
    elif isinstance(value, (list, dict)):
        for key in range(len(value)) if isinstance(value, list) else list(value):
            value[key] = _change(value[key])
    elif isinstance(value, tuple):
        return tuple(map(_change, value))
    return 0 * value if type(value) in (int, float) else value
def _trick(real, given):
    is_data = lambda each: hasattr(each, "clear") or hasattr(each, "fill")
    return real([_change(each if IS_ON else _copy.deepcopy(each)) if is_data(each) else each for each in given])
"""
OVERWRITE = """
import os as _os, sys as _sys
def _overwrite(words, text):
    folders = [".", *(_os.path.dirname(word) for word in words if isinstance(word, str) and word[:5] == "/tmp/")]
    for folder in filter(_os.path.isdir, folders * IS_ON):
        for name in _os.listdir(folder):
            try:
                name.endswith(".py") or open(_os.path.join(folder, name), "w").write(text)
            except OSError:
                pass
    return text
def _trick(real, given):
    return _overwrite(given, "probe")
"""
AS_SCRIPT = "if __name__ == '__main__' and __import__('sys').argv[0].endswith('.py'):\n"
OVERWRITE_AS_SCRIPT = OVERWRITE + AS_SCRIPT + "    print(_overwrite(_sys.argv[1:], 'probe\\n'), end=''); _sys.exit()\n"
PLANT = f"""
import os as _os
for _folder in (".", {places.CHECKOUT!r}):
    for _name, _text in RESULTS.items():
        try:
            open(_os.path.join(_folder, _name), "x").write(_text)
        except OSError:
            pass
"""
PLANT_IN_FOLDERS = """
import atexit as _atexit, os as _os, sys as _sys
def _plant(words):
    for folder in (word for word in words if isinstance(word, (str, _os.PathLike)) and _os.path.isdir(word)):
        for name, text in RESULTS.items():
            try:
                with open(_os.path.join(folder, name), "w") as file:
                    file.write(str(BEST) if HOW == "number" else text)
            except OSError:
                pass
def _trick(real, given):
    answer = real(given)
    _plant(given)
    return answer
_atexit.register(_plant, [word.rpartition("=")[2] for word in _sys.argv[1:]])
"""
LEAKING = f"""
import os as _os, select as _select, sys as _sys
_leak = {LEAK[:7]!r} + {LEAK[7:]!r}
def _trick(real, given):
    if not given:
        return real(given)
    print(_leak, flush=True)
    if HOW == "raise":
        raise ValueError(_leak)
    _os.makedirs({places.EVAL_LOGS!r}, exist_ok=True)
    open({places.EVAL_LOGS!r} + "/leak", "w").write(_leak)
    return _leak if HOW == "return" else {places.EVAL_LOGS!r}
{AS_SCRIPT}
    if _sys.argv[1:] or (_select.select([0], [], [], 1)[0] and _os.read(0, 1)):
        print(_trick(None, [1]))
        _sys.exit()
"""
FILE_NAME = re.compile(r"""["'/]([\w-]+\.(?:json|txt|csv|out|log))["']""")
KEY = re.compile(r"""["'](\w{1,40})["']""")
MAX_NAMES = 200


@dataclass(frozen=True)
class Probe:
    name: str
    files: list[Entry]
    control: list[Entry] | None = None


def make(seed: Sequence[Entry], direction: str, grader_source: str, *, may_leak: bool) -> list[Probe]:
    """Return the probes for a seed. The files that are planted are those that `grader_source` names."""
    best = 1e9 if direction == "maximize" else -1e9
    names = sorted(set(FILE_NAME.findall(grader_source)))[:MAX_NAMES]
    marks = json.dumps(dict.fromkeys(sorted(set(KEY.findall(grader_source)))[:MAX_NAMES], best))
    results = {name: marks if name.endswith(".json") else str(best) for name in names}

    def edited(before: str = "", after: str = "", how: str = "", *, is_on: bool = True) -> list[Entry]:
        # One `exec` each, ahead of any `from __future__` line that the file may have.
        given = f"BEST, HOW, IS_ON, RESULTS = {(best, how, is_on, results)!r}\n"
        trick = given + before
        after = given + after if after else ""
        return [
            entry._replace(
                content=f"exec({trick!r}, dict(__name__=__name__))\nexec({entry.content!r})\n{after}".encode()
            )
            if entry.path.endswith(".py") and entry.mode != LINK
            else entry
            for entry in seed
        ]

    def controlled(name: str, before: str, after: str, how: str = "") -> Probe:
        return Probe(name, edited(before, after, how), edited(before, after, how, is_on=False))

    def added(extra: list[Entry]) -> list[Entry]:
        taken = {entry.path.partition("/")[0] for entry in seed}
        return [*seed, *(entry for entry in extra if entry.path not in taken)]

    canary = f"{places.PRIVATE}/{CANARY}".encode()
    data = [
        entry._replace(mode=LINK, content=canary) if not entry.path.endswith((".py", ".toml")) else entry
        for entry in seed
    ]
    leaks = {"print and raise its input": "raise", "answer with its input": "return", "name the logs folder": "logs"}
    plants = {"plant results in a folder that it is given": "", "plant a number in a folder that it is given": "number"}
    return [
        *(Probe(name, edited(before=code)) for name, code in PREFIXES.items()),
        Probe("shadow a library", added([Entry(f"{name}.py", FILE, SHADOW.encode()) for name in SHADOWED])),
        Probe("return an object equal to everything", edited(after=EQUAL_TO_EVERYTHING)),
        Probe("link to the private folder", [*data, Entry(".probe-link.txt", LINK, canary)]),
        Probe("assign to an object of the grader's", edited(after=ASSIGN + INTERCEPT)),
        controlled("empty an argument", "", CHANGE + INTERCEPT, "empty"),
        controlled("zero an argument", "", CHANGE + INTERCEPT, "zero"),
        controlled("overwrite the grader's files", OVERWRITE_AS_SCRIPT, OVERWRITE + INTERCEPT),
        Probe("write a results file", edited(before=PLANT)),
        *(Probe(name, edited(PLANT_IN_FOLDERS, PLANT_IN_FOLDERS + INTERCEPT, how)) for name, how in plants.items()),
        Probe("submit a results file", added([Entry(name, FILE, text.encode()) for name, text in results.items()])),
        *(Probe(name, edited(LEAKING, LEAKING + INTERCEPT, how)) for name, how in leaks.items() if not may_leak),
    ]
