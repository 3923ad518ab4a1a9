"""A model request is refused, or read in the same way with and without the short cut for plain messages."""

import json
from contextlib import contextmanager
from unittest import mock

from appliance.gateway import admission
from appliance.gateway.dialects import CHAT

IMAGE = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "document", "source": {"file_id": "f"}}]}
SEEDS = [
    json.dumps({"model": "m", **body}).encode()
    for body in (
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, IMAGE]}], "stream": True, "n": 2},
        {"messages": [{"role": "user", "content": [RESULT], "audio": {"id": "b"}}], "max_tokens": 9, "stream": True},
        {"tools": [{"type": "web_search"}, {"name": "a", "input_schema": {}}, {"type": "shell"}], "models": ["b"]},
        {"input": [{"type": "reasoning", "id": "r"}, {"output": [IMAGE], "call_id": "c"}], "stream_options": {}},
    )
]


def verdict(data):
    try:
        return admission.parse(CHAT, data)
    except admission.Refused as refusal:
        return str(refusal)


@contextmanager
def checker(_folder):
    def check(data):
        with mock.patch.object(admission, "PLAIN_KEYS", frozenset()):
            thorough = verdict(data)
        request = verdict(data)
        assert request == thorough
        if isinstance(request, admission.Request):
            amended = admission.parse(CHAT, admission.amend(request, data, 7)[0])
            assert amended.needs <= request.needs and amended.body["max_completion_tokens"] == 7

    yield check
