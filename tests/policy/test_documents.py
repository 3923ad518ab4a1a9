"""Whatever a document holds, it is read as written or refused with its name."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance import documents, yamltext
from appliance.documents import Document
from appliance.errors import BadInput
from appliance.policy import compare, files, globs

ALIASES = ["&l0 [x, x, x, x, x, x, x, x, x]"] + [f"&l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
MERGES = ["&m0 {" + ", ".join(f"k{n}: 1" for n in range(5000)) + "}", *["{<<: *m0}"] * 5000]
BAD = {
    "aliases in a key": (f"? [{', '.join(ALIASES)}]\n: 1", "a key must be text"),
    "aliases in a value": (f"a: [{', '.join(ALIASES)}]", "expands past"),
    "merges": (f"a: [{', '.join(MERGES)}]", "expands past"),
    "a long text many times": (f"a: [&t {'x' * 100_000}{', *t' * 100}]", "expands past"),
    "a long key over many values": (f"? {'x' * 100_000}\n: [{'1,' * 100}]", "expands past"),
    "an alias in itself": ("a: &a [*a]", "names no anchor"),
    "nesting": ("a: " + "[" * 100_000, "levels|nesting"),
    "a little nesting": ("a: " + "[" * 40 + "]" * 40, "32 levels"),
    "a tag that does not fit": ("runtime: !!bool maybe", "!!bool"),
    "a tag of Python's": ("runtime: !!python/object/apply:os.getpid []", "is unknown"),
    "an unknown version": ("%YAML 1.3\n---\nruntime: runc", "not valid YAML"),
    "half a pair": ('harness: {models: {allow: ["\\ud800"]}}', "surrogate"),
    "half a pair in a key": ('"\\udc00": 1', "surrogate"),
    "a boolean budget": ("run_budget: {usd: true}", "run_budget.usd: expected a number"),
    "a boolean port": ("harness: {egress: [{host: a.org, port: true}]}", r"egress\[0\].port: expected a number"),
    "a long number": ("run_budget: {usd: 0x" + "f" * 9000 + "}", "1000 digits"),
    "two documents": ("runtime: runsc\n---\nruntime: runc", "second document"),
    "many patterns": (json.dumps({"harness": {"models": {"allow": [f"{n}*" for n in range(5000)]}}}), "limits are"),
    "a NUL in a name": ('extends: "a\\0b"', "no such policy file"),
    "an unknown user's home": ("extends: ~nobody-at-all/x", "no such policy file"),
    "a pipe": ("extends: pipe", "not a regular file"),
    "a lock with no names": ("harness: {packages: [{lock: uv.lock}]}", "each with a name"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_policy_is_refused_briefly(tmp_path, name):
    text, message = BAD[name]
    (tmp_path / "mine.yaml").write_text(text)
    (tmp_path / "uv.lock").write_text(f"package = ['{'a' * 64}']")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match=message) as refusal:
        files.load(str(tmp_path / "mine.yaml"))
    assert str(refusal.value).startswith(str(tmp_path))
    assert len(str(refusal.value)) < 1000


def test_scalars_are_those_of_yaml_1_2():
    text = b"[no, on, 010, 1e3, 1_000, 0x10, 0o17, 1:30, 2024-01-02, ~, True, '1', !!str 2, !!float 3, -.inf]"
    expected = ["no", "on", 10, 1e3, 1000, 16, 15, "1:30", "2024-01-02", None, True, "1", "2", 3.0, float("-inf")]
    assert repr(documents.parse(text, "file")[0]) == repr(expected)


def test_a_merge_keeps_the_mappings_own_keys_and_an_alias_is_a_copy():
    data, places = documents.parse(b"a: &a {x: 1, y: [2]}\nb: {x: 3, <<: *a}", "file")
    assert data["b"] == {"x": 3, "y": [2]}
    assert data["b"]["y"] is not data["a"]["y"]
    assert places["b", "x"] == "file:2"


texts = st.text(max_size=8) | st.sampled_from(["1e3", "089", "0o7", "null", "no", "<<", "\U0001f600"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(values)
def test_what_is_written_as_yaml_or_json_is_read_back(value):
    for text in (yamltext.dump(value), json.dumps(value)):
        assert repr(documents.parse(text.encode(), "file")[0]) == repr(value)


@given(
    st.lists(
        st.sampled_from([*"[]{}:,?-|>#\n\t '\"a1", ": ", "&a ", "*a", "<<", "!!int ", "\\U", "\\ud83d", "%", "---"])
    )
)
def test_any_text_is_read_or_refused(parts):
    try:
        json.dumps(documents.parse("".join(parts).encode(), "file")[0], ensure_ascii=False).encode()
    except BadInput as refusal:
        assert str(refusal).startswith("file")


def test_json_has_the_same_limit_on_nesting():
    documents.check_json(json.loads("[" * 30 + "]" * 30), "file")
    with pytest.raises(BadInput, match="32 levels"):
        documents.check_json(json.loads("[" * 40 + "]" * 40), "file")


def listing(names):
    return Document({"harness": {"models": {"allow": names}}}, {(): "task.yaml"})


def test_a_task_lists_a_limited_number_of_rules():
    with pytest.raises(BadInput, match="lists 3000 entries"):
        files.narrow(files.load("default"), listing([f"claude-{n}" for n in range(3000)]))


def test_comparing_long_lists_does_not_try_every_pair(monkeypatch):
    policy = files.narrow(files.load("default"), listing([f"claude-{n}" for n in range(1000)]))
    tried = []
    intersect = globs.intersect
    monkeypatch.setattr(globs, "intersect", lambda *pair: tried.append(pair) or intersect(*pair))
    assert compare.meet(policy, policy).harness == policy.harness
    assert len(tried) < 3000
