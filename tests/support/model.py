"""A scripted model that speaks Anthropic Messages, OpenAI Chat Completions and OpenAI Responses."""

import json
import re
import secrets
from dataclasses import dataclass
from http.server import ThreadingHTTPServer

from tests.support.servers import Handler, Running

USAGE = {"input": 10, "output": 5, "cache_read": 30, "cache_write": 0}
EMPTY = {"message": {"content": []}}


@dataclass
class Tool:
    name: str
    arguments: dict | str
    """Text is the input of a custom tool, which only Responses has."""


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def messages(model, reply):
    is_tool = isinstance(reply, Tool)
    call = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(8)}", "name": is_tool and reply.name, "input": {}}
    usage = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 0}
    stop = {"stop_reason": "tool_use" if is_tool else "end_turn", "stop_sequence": None}
    start = {
        "id": f"msg_{secrets.token_hex(8)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "usage": usage,
    }
    block = call | {"input": reply.arguments} if is_tool else {"type": "text", "text": reply}
    deltas = (
        [{"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}]
        if is_tool
        else [{"type": "text_delta", "text": part} for part in halves(reply)]
    )
    return start | stop | {"content": [block], "usage": usage | {"output_tokens": 5}}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": call if is_tool else {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def chat(model, reply, include_usage):
    is_tool = isinstance(reply, Tool)
    usage = {
        "prompt_tokens": 40,
        "completion_tokens": 5,
        "total_tokens": 45,
        "prompt_tokens_details": {"cached_tokens": 30},
    }
    head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "created": 0, "model": model}
    said = {"role": "assistant", "content": None if is_tool else reply}
    if is_tool:
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        said["tool_calls"] = [
            {"index": 0, "id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
        ]
    end = {"index": 0, "finish_reason": "tool_calls" if is_tool else "stop"}
    deltas = [said] if is_tool else [{"role": "assistant", "content": part} for part in halves(reply)]
    choices = [*({"index": 0, "delta": delta} for delta in deltas), end | {"delta": {}}]
    chunks = [{"choices": [choice], "usage": None} for choice in choices] + [
        {"choices": [], "usage": usage}
    ] * include_usage
    whole = head | {"object": "chat.completion", "choices": [end | {"message": said}], "usage": usage}
    return whole, [*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]"]


def responses(model, reply, reasoning=None):
    name = secrets.token_hex(8)
    if isinstance(reply, Tool) and isinstance(reply.arguments, str):
        item = {
            "type": "custom_tool_call",
            "id": f"ctc_{name}",
            "call_id": f"call_{name}",
            "name": reply.name,
            "input": reply.arguments,
        }
    elif isinstance(reply, Tool):
        item = {
            "type": "function_call",
            "id": f"fc_{name}",
            "call_id": f"call_{name}",
            "name": reply.name,
            "arguments": json.dumps(reply.arguments),
        }
    else:
        item = {
            "type": "message",
            "id": f"msg_{name}",
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply, "annotations": []}],
        }
    item["status"] = "completed"
    items = [reasoning, item] if reasoning else [item]
    details = {"input_tokens_details": {"cached_tokens": 30}, "output_tokens_details": {"reasoning_tokens": 2}}
    start = {"id": f"resp_{name}", "object": "response", "created_at": 0, "model": model, "output": [], "usage": None}
    whole = {
        **{key: value for key, value in start.items() if key != "output"},
        "status": "completed",
        "output": items,
        "usage": {"input_tokens": 40, "output_tokens": 5, "total_tokens": 45, **details},
    }
    events = [event for index, each in enumerate(items) for event in item_events(index, each)]
    return whole, [
        {"type": "response.created", "response": start},
        *events,
        {"type": "response.completed", "response": whole},
    ]


def item_events(index, item):
    yield {"type": "response.output_item.added", "output_index": index, "item": item | EMPTY.get(item["type"], {})}
    if item["type"] == "message":
        [part], place = item["content"], {"item_id": item["id"], "output_index": index, "content_index": 0}
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", **place, "delta": part["text"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def reasoning_for(body):
    """Its content comes only if the request asks for it."""
    item = {"type": "reasoning", "id": f"rs_{secrets.token_hex(8)}", "summary": []}
    if "reasoning.encrypted_content" in body.get("include", ()):
        item["encrypted_content"] = secrets.token_hex(64)
    return item


def with_prompt_tokens(answer, count):
    return json.loads(re.sub(r'("(?:input|prompt|total)_tokens": )\d+', rf"\g<1>{count}", json.dumps(answer)))


def with_usage(answer, prompt, cached, output):
    """On Messages, what was not cached is written to the cache. On Responses it is plain input."""
    if isinstance(answer, list):
        return [with_usage(each, prompt, cached, output) for each in answer]
    if not isinstance(answer, dict):
        return answer
    if "cache_read_input_tokens" in answer:
        counts = {"input_tokens": 0, "cache_read_input_tokens": cached, "cache_creation_input_tokens": prompt - cached}
    elif "total_tokens" in answer:
        details = {"cached_tokens": cached}
        counts = {"input_tokens": prompt, "input_tokens_details": details, "total_tokens": prompt + output}
    else:
        counts = {}
    if "output_tokens" in answer:
        counts["output_tokens"] = output
    return {key: with_usage(value, prompt, cached, output) for key, value in answer.items()} | counts


def cut_off(answer):
    text = json.dumps(answer).replace('"end_turn"', '"max_tokens"').replace('"stop"', '"length"')
    incomplete = '"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output"'
    text = text.replace('"status": "completed", "output"', incomplete)
    return json.loads(text.replace("response.completed", "response.incomplete"))


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class ModelServer(Running, ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelHandler)
        self.key = f"sk-test-{secrets.token_hex(16)}"
        self.reset()

    def reset(self):
        self.seen = []
        self.reply = lambda request: "scripted answer"
        """Text, a Tool, or a status and a body."""
        self.before_event = lambda number: True
        """May block. False cuts the stream there."""
        self.prompt_tokens = lambda request: None
        """What to report instead of the usual few."""
        self.usage = lambda request: None
        """Or all of it, on Messages and Responses: `prompt`, how much of that is `cached`, and `output`."""
        self.is_cut_off = lambda request: False
        """Whether the answer ends at the cap on output."""
        self.reasons = False
        """Whether a reasoning item goes before each answer on Responses."""


class ModelHandler(Handler):
    def do_GET(self):
        known = self.server.key in str(self.headers)
        self.answer(
            json.dumps({"data": [{"id": name} for name in ("gpt-5", "gpt-4o", "claude-sonnet-4-5", "other")]}).encode(),
            200 if known else 401,
        )

    def do_POST(self):
        request = Seen(
            self.path.partition("?")[0], {name.lower(): value for name, value in self.headers.items()}, self.body()
        )
        self.server.seen.append(request)
        if request.path.endswith("_tokens"):
            return self.answer(b'{"input_tokens": 7}')
        if request.path == "/v1/alpha/search":
            return self.answer(b'{"encrypted_output": null, "output": "scripted search result"}')
        body, reply = request.body, self.server.reply(request)
        if isinstance(reply, tuple):
            return self.answer(reply[1].encode(), reply[0], location=f"{self.server.url}/elsewhere")
        if request.path == "/v1/chat/completions":
            whole, events = chat(body["model"], reply, body.get("stream_options", {}).get("include_usage", False))
        elif request.path == "/v1/messages":
            whole, events = messages(body["model"], reply)
        else:
            whole, events = responses(body["model"], reply, self.server.reasons and reasoning_for(body))
        if usage := self.server.usage(request):
            whole, events = with_usage([whole, events], **usage)
        if self.server.is_cut_off(request):
            whole, events = cut_off([whole, events])
        if (tokens := self.server.prompt_tokens(request)) is not None:
            whole, events = with_prompt_tokens([whole, events], tokens)
        if not body.get("stream"):
            return self.answer(json.dumps(whole).encode())
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for number, event in enumerate(events):
            if not self.server.before_event(number):
                break
            label = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{label}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())


HARNESSES = {
    "claude_code": ("claude-sonnet-4-6", lambda line: Tool("Bash", {"command": line})),
    "codex": ("gpt-5.5", lambda line: Tool("exec_command", {"cmd": line, "yield_time_ms": 30000})),
    "pi": ("claude-sonnet-4-6", lambda line: Tool("bash", {"command": line})),
    "opencode": ("gpt-5", lambda line: Tool("bash", {"command": line, "description": "run"})),
}
"""For each real harness, a model that it knows and a call of its shell tool."""
