import asyncio
import json

from hypothesis import given
from hypothesis import strategies as st

from appliance.turns import lines
from appliance.turns.conversation import Conversation
from appliance.turns.harnesses.adapter import HarnessConfig
from appliance.turns.harnesses.claude_code import ClaudeCode

VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=20), inner),
    max_leaves=20,
)


@given(st.dictionaries(st.text(max_size=20), VALUES, max_size=5))
def test_a_small_message_is_not_changed(message):
    assert json.loads(lines.abridge(json.dumps(message).encode())) == message


def test_a_large_one_keeps_its_first_levels_whatever_their_order():
    message = {"messages": [{"text": "x" * 1000}] * 10_000, "type": "agent_end"}
    abridged = lines.abridge(json.dumps(message).encode())
    assert json.loads(abridged)["type"] == "agent_end"
    assert len(abridged) < 100_000


def test_a_long_answer_reaches_the_adapter_whole_among_lines_that_are_not_messages():
    answer = "word " * 200_000
    result = json.dumps({"type": "result", "is_error": False, "result": answer}).encode()
    output = b"\n".join([b"", b"[1]", b"{" * 300_000, b'{"a":' * 100_000, result, b""])
    talk = Conversation(ClaudeCode(HarnessConfig("")), lambda name: None, lambda mail: None)

    async def feed():
        for at in range(0, len(output), 65536):
            await talk.on_output("stdout", output[at : at + 65536])

    asyncio.run(feed())
    assert talk.answer == answer
