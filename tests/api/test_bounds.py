"""P13: a request has a size, and a read ends when its client hangs up."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.api.bounds import MAX_BODY, Bounds
from appliance.cli.client import Client
from appliance.errors import BadInput
from appliance.workers import jsontext

SCALARS = st.none() | st.integers() | st.text('[]{},"\\a', max_size=5)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.text('[,"'), inner, min_size=1)
)


def shape(value):
    if not isinstance(value, list | dict):
        return 1, 0
    inner = [shape(each) for each in (value.values() if isinstance(value, dict) else value)]
    return 1 + sum(count for count, _ in inner), 1 + max(depth for _, depth in inner)


@given(VALUES)
def test_json_is_measured_without_being_misled_by_its_strings(value):
    assert jsontext.measure(json.dumps(value).encode()) == shape(value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'"' + b"x" * MAX_BODY + b'"', "larger than the limit of 8 MiB"),
        (b"[" + b"0," * 300_000 + b"0]", "300002 values"),
        (b"[" * 5000 + b"]" * 5000, "5000 levels"),
    ],
    ids=["size", "count", "nesting"],
)
def test_a_request_past_a_limit_is_refused(appliance, body, message):
    with pytest.raises(BadInput, match=message):
        Client(appliance.home).ask("POST", "asks", upload=[body])


async def test_a_read_is_cancelled_when_its_client_hangs_up():
    messages = [{"type": "http.disconnect"}, {"type": "http.request"}]
    cancelled = []

    async def receive():
        return messages.pop()

    async def slow(*_):
        try:
            await asyncio.sleep(5)
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    await Bounds(slow)({"method": "GET", "path": "/v1/calls"}, receive, None)
    assert cancelled
