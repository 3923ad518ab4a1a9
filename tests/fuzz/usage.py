"""A provider's answer gives the same usage however it is cut up, and what we take from it can be recorded."""

import json
from contextlib import contextmanager

from appliance.gateway.dialects import CHAT, MESSAGES, RESPONSES
from appliance.gateway.prices import price
from appliance.gateway.providers import Provider
from appliance.gateway.usage import Meter
from tests.support import model

ANSWERS = (model.messages("m", "an answer"), model.chat("m", "an answer", True), model.responses("m", "an answer"))
EVENTS = [[each if each == "[DONE]" else json.dumps(each) for each in events] for _, events in ANSWERS]
SEEDS = [
    *("".join(f"data: {event}\n\n" for event in events).encode() for events in EVENTS),
    *(json.dumps(whole).encode() for whole, _ in ANSWERS),
    *(event.encode() for events in EVENTS for event in events if "_tokens" in event),
    b'{"usage": {"iterations": [{"input_tokens": 1}], "cache_creation": {"ephemeral_1h_input_tokens": 2}}}',
]
PROVIDER = Provider(name="p", api="anthropic", url="http://provider.invalid", models=("*",))


def findings(meter):
    usage = meter.usage
    assert all(0 <= count < 1 << 63 for count in vars(usage).values())
    assert price(PROVIDER, "claude-sonnet-4-5", usage, meter.billed_extras) >= 0
    text = json.dumps([vars(usage), meter.report, sorted(meter.stored), meter.final, meter.complete], allow_nan=False)
    "".join(meter.stored).encode()  # these become rows
    return text


def streamed(dialect, data, size):
    meter = Meter(dialect)
    for at in range(0, len(data), size):
        for event in meter.events(data[at : at + size]):
            meter.read_event(event)
    return findings(meter)


@contextmanager
def checker(_folder):
    def check(data):
        stream = data if data.startswith(b"data:") else b"data: %s\n\n" % data
        for dialect in (MESSAGES, CHAT, RESPONSES):
            (meter := Meter(dialect)).read_body(data)
            findings(meter)
            assert streamed(dialect, stream, len(stream)) == streamed(dialect, stream, len(data) % 97 + 1)

    yield check
