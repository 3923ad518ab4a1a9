"""What differs between the providers' protocols: paths, requests, error shapes and the cap on output."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from appliance.gateway.providers import Api
from appliance.gateway.schema import chat, messages, responses
from appliance.gateway.schema.rules import Rule

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
RESPONSE_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")


@dataclass(frozen=True)
class Dialect:
    name: str
    api: Api
    conversation: Literal["messages", "input"]
    """The key of the request that holds the conversation."""
    output_caps: tuple[str, ...] = ()
    """The keys that cap the answer's length, if the API has any."""
    is_free: bool = False

    @property
    def shape(self) -> Rule:
        return SHAPES[self.name.partition(".")[0]]

    def authorization(self, key: str) -> dict[str, str]:
        return {"x-api-key": key} if self.api == "anthropic" else {"authorization": f"Bearer {key}"}

    def error(self, status: int, message: str) -> dict[str, Any]:
        kind = ERROR_TYPES.get(status, "api_error")
        if self.api == "anthropic":
            return {"type": "error", "error": {"type": kind, "message": message}}
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    def model_list(self, providers: dict[str, str]) -> dict[str, Any]:
        """Return the answer to `GET /v1/models`, given each model's provider."""
        if self.api == "openai":
            models = [{"id": name, "object": "model", "created": 0, "owned_by": by} for name, by in providers.items()]
            return {"object": "list", "data": models}
        names = list(providers)
        return {
            "data": [
                {"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
                for name in names
            ],
            "has_more": False,
            "first_id": names[0] if names else None,
            "last_id": names[-1] if names else None,
        }

    def stream_error(self, message: str) -> bytes:
        """Return an event that makes the official clients fail, so that a cut stream never looks complete."""
        error = self.error(502, message)
        if self is RESPONSES:
            error |= {"type": "error", "code": "server_error", "message": message, "param": None}
        return (b"" if self is CHAT else b"event: error\n") + b"data: " + json.dumps(error).encode() + b"\n\n"


SHAPES = {
    "messages": messages.REQUEST,
    "chat": chat.REQUEST,
    "responses": responses.REQUEST,
    "search": responses.SEARCH,
}

MESSAGES = Dialect("messages", "anthropic", "messages", ("max_tokens",))
CHAT = Dialect("chat", "openai", "messages", ("max_completion_tokens", "max_tokens"))
RESPONSES = Dialect("responses", "openai", "input", ("max_output_tokens",))
SEARCH = Dialect("search", "openai", "input")

BY_PATH = {
    "/v1/messages": MESSAGES,
    "/v1/messages/count_tokens": Dialect("messages.count", "anthropic", "messages", is_free=True),
    "/v1/chat/completions": CHAT,
    "/v1/responses": RESPONSES,
    "/v1/responses/compact": Dialect("responses.compact", "openai", "input"),
    "/v1/responses/input_tokens": Dialect("responses.count", "openai", "input", is_free=True),
    "/v1/alpha/search": SEARCH,
}
