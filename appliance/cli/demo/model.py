"""A scripted model server. A demo gives it a function from the model's name and the prompt to text."""

import json
import secrets
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, answer: Callable[[str, str], str]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.key = f"demo-{secrets.token_hex(16)}"
        self.answer = answer
        self.unauthenticated = 0
        """Requests that did not come through the gateway."""


class Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers.get("authorization") != f"Bearer {self.server.key}":
            self.server.unauthenticated += 1
            self.send_error(401)
            return
        asked = json.loads(request)
        text = self.server.answer(asked["model"], asked["messages"][-1]["content"])
        answer = {
            "model": asked["model"],
            "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": len(request) // 4, "completion_tokens": len(text) // 4},
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
