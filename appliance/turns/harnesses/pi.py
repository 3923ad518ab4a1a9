"""Pi, in its RPC mode."""

import json
from typing import Any

from appliance.door.environment import PLACEHOLDER_KEY, URL
from appliance.turns.harnesses.adapter import Adapter, Brief

APIS = {"messages": "anthropic-messages", "chat": "openai-completions", "responses": "openai-responses"}


class Pi(Adapter):
    image = "pi"
    needs_model = True

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._running = self._will_retry = False
        self._problem: str | None = None

    def argv(self) -> list[str]:
        brief = self.brief
        options = {"--thinking": brief.options.effort, "--fork" if brief.branch else "--session": brief.conversation}
        return [
            "pi",
            *("--mode", "rpc", "--offline", "--provider", "gateway", "--model", brief.route[1]),
            *[word for option, value in options.items() if value for word in (option, value)],
        ]

    def files(self) -> dict[str, str]:
        api, model = self.brief.route
        provider = {
            "baseUrl": URL if api == "messages" else f"{URL}/v1",
            "api": APIS[api],
            "apiKey": PLACEHOLDER_KEY,
            "models": [{"id": model, "reasoning": bool(self.brief.options.effort)}],
        }
        return {
            ".pi/agent/models.json": json.dumps({"providers": {"gateway": provider}}),
            ".pi/agent/settings.json": json.dumps({"retry": {"enabled": False}}),  # the next turn is the retry
            ".pi/agent/AGENTS.md": self.brief.instructions,
        }

    def begin(self, prompt: str) -> None:
        self.send({"type": "get_state"})
        self._prompt(prompt)

    def _prompt(self, text: str) -> None:
        self.send({"type": "prompt", "message": text, "streamingBehavior": "steer"})

    def deliver(self, text: str) -> bool:
        if self._running:
            self._prompt(text)  # if it has just gone idle, this starts it again
        return self._running

    def receive(self, message: dict[str, Any]) -> None:
        match message:
            case {"type": "response", "success": False}:
                self.finish(False, message.get("error"))
            case {"type": "response", "command": "get_state", "data": state}:
                self.conversation = state["sessionId"]
                if message.get("id") == "last" and not (
                    state["isStreaming"] or state["isCompacting"] or self._will_retry
                ):
                    self.finish(not self._problem, self._problem)
            case {"type": "agent_start"}:
                self._running, self._will_retry = True, False
            case {"type": "compaction_end"}:  # after an overflow, it goes on by itself
                self._will_retry = bool(self._problem and message.get("willRetry"))
                self.send({"type": "get_state", "id": "last"})
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": reason} as said}:
                self._problem = said.get("errorMessage") or reason if reason in ("error", "aborted") else None
                self.said = [str(part["text"]) for part in said["content"] if part["type"] == "text"]
            case {"type": "agent_end"}:  # it exits with 0 whatever happened
                self._running = False
                self.send({"type": "get_state", "id": "last"})
