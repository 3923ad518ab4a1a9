"""Finding JSON in an answer, and checking it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.workflows import schemas
from tests.support.servers import Site

NUMBERS = {"type": "array", "items": {"type": "number"}}
VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(
    st.lists(VALUES, max_size=3),
    st.sampled_from(["%s", "Here:\n```json\n%s\n```\nDone [1].", "So {oops} it is %s, I think."]),
)
def test_a_value_is_found_however_it_is_wrapped(value, wrapping):
    assert schemas.judge({"type": "array"}, wrapping % json.dumps(value)) == schemas.Verdict(value)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ("none", "there is no JSON"),
        ('["1"]', "at $[0], '1' is not of type 'number'"),
        ("[NaN]", "NaN"),
        ("[1e999]", "infinity"),
        ("[[1], [2], [3", "there is no JSON"),
        ('[[1], "cut short [2]', "there is no JSON"),
        ("[[1], oops, [2]]", "there is no JSON"),
        ("Either [1] or [2].", "more than one"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_part_or_a_guess_never_passes_for_the_answer(answer, problem):
    assert problem in schemas.judge(NUMBERS, answer).problem


async def test_a_reference_fetches_nothing():
    with Site({"/schema": b"{}"}) as site:
        verdict = await schemas.check({"$ref": f"{site.url}/schema"}, "1")
    assert verdict.schema_is_wrong
    assert not site.seen


@pytest.mark.full
async def test_a_pattern_that_never_ends_is_cut_off():
    verdict = await schemas.check({"pattern": "^(a+)+$"}, json.dumps("a" * 60 + "!"))
    assert "more time or memory" in verdict.problem
