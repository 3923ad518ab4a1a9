"""Seeded runs of each fuzzer, and the inputs with which they have broken something."""

import json
import subprocess
import sys

import pytest

from tests.fuzz import TARGETS, packs, replies, usage
from tests.support.appliance import ROOT

FOUND = {
    "a report that is not a number": (usage, b'{"usage": {"input_tokens": 1, "cost": NaN, "more": 1e999}}'),
    "an id that is half a character": (usage, b'{"id": "resp_\\ud800", "output": []}'),
    "an array type that is a syntax error": (
        replies,
        json.dumps(
            {
                "value": ["library", "array", ["tuple", ["01,", ["list", [1]], ["view", 0], False], []]],
                "buffers": ["00"],
            }
        ).encode(),
    ),
    "a callback that breaks off the call within it": (replies, b'{"use": [0, -1, []]}'),
    "a file that Git takes for a submodule": (packs, packs.COMMIT + packs.APART + b"1006 z\0<old>"),
    "a tree out of order": (packs, packs.COMMIT + packs.APART + b"100644 z\0<new>100644 a\0<old>"),
    "an index that points outside its pack": (
        packs,
        packs.SEEDS[-1].replace(b"<a@b> 1 +0000\n\n", b"<a\rb> 1 +0000\n\n"),
    ),
}


@pytest.mark.parametrize("finding", FOUND)
def test_what_fuzzing_found(tmp_path, finding):
    target, data = FOUND[finding]
    with target.checker(tmp_path) as check:
        check(data)


@pytest.mark.parametrize("count", [100, pytest.param(4000, marks=pytest.mark.full)])
@pytest.mark.parametrize("target", TARGETS)
def test_no_input_breaks_a_parser_or_passes_its_caps(target, count):
    argv = [sys.executable, "-m", "tests.fuzz", target, f"--count={count}"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
