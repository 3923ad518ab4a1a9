"""A model request is refused, or is read in one way and asks for nothing more once it is amended."""

import json
from contextlib import contextmanager

from appliance.gateway import admission
from appliance.gateway.dialects import CHAT, MESSAGES, RESPONSES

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


@contextmanager
def checker(_folder):
    def check(data):
        for dialect in (MESSAGES, CHAT, RESPONSES):
            try:
                request = admission.inspect(dialect, data, True)
                changed = admission.amend(request, data, 2000)
            except admission.Refused:
                continue
            amended = admission.inspect(dialect, changed)
            assert amended.needs <= request.needs
            assert amended.output_cap <= 2000
            assert request.prompt > 0

    yield check
