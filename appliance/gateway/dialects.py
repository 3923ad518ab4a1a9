"""What differs between the providers' protocols: paths, headers, error shapes and the cap on output."""

import json
from dataclasses import dataclass
from typing import Any

from appliance.gateway.providers import Api

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
REQUEST_HEADERS = ("accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta")
RESPONSE_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")


@dataclass(frozen=True)
class Dialect:
    name: str
    api: Api
    output_caps: tuple[str, ...] = ()
    """The keys that cap the answer's length. None for a call that generates nothing and is free."""

    def authorization(self, key: str) -> dict[str, str]:
        return {"x-api-key": key} if self.api == "anthropic" else {"authorization": f"Bearer {key}"}

    def error(self, status: int, message: str) -> dict[str, Any]:
        kind = ERROR_TYPES.get(status, "api_error")
        if self.api == "anthropic":
            return {"type": "error", "error": {"type": kind, "message": message}}
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    def stream_error(self, message: str) -> bytes:
        """An event that makes the official clients fail, so that a cut stream never looks complete."""
        error = self.error(502, message)
        if self is RESPONSES:
            error |= {"type": "error", "code": "server_error", "message": message, "param": None}
        return (b"" if self is CHAT else b"event: error\n") + b"data: " + json.dumps(error).encode() + b"\n\n"


MESSAGES = Dialect("messages", "anthropic", ("max_tokens",))
CHAT = Dialect("chat", "openai", ("max_completion_tokens", "max_tokens"))
RESPONSES = Dialect("responses", "openai", ("max_output_tokens",))

BY_PATH = {
    "/v1/messages": MESSAGES,
    "/v1/messages/count_tokens": Dialect("messages.count", "anthropic"),
    "/v1/chat/completions": CHAT,
    "/v1/responses": RESPONSES,
    "/v1/responses/input_tokens": Dialect("responses.count", "openai"),
}
