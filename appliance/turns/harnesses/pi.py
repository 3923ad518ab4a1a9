"""Pi, in its RPC mode."""

import json
import re
from typing import Any

from appliance.door.environment import PLACEHOLDER_KEY, URL
from appliance.turns.harnesses import families
from appliance.turns.harnesses.adapter import HOME, Adapter, HarnessConfig, is_final

APIS = {"messages": "anthropic-messages", "chat": "openai-completions", "responses": "openai-responses"}
LONGEST_ANSWER = 32_000
"""The most that Pi asks for. Its default is half that, which thinking can use up."""

# Pi gives a budget of thinking tokens to every Claude newer than itself. So it is told that those models do not
# think, and this extension asks for their thinking instead.
THINKING_FILE = ".pi/adaptive-thinking.js"
THINKING = """\
export default (pi) =>
  pi.on("before_provider_request", ({ payload }) => ({
    ...payload,
    thinking: { type: "adaptive", display: "summarized" },
    output_config: { effort: "%s" },
  }));
"""


class Pi(Adapter):
    image = "pi"
    needs_model = True

    def __init__(self, config: HarnessConfig) -> None:
        super().__init__(config)
        self._running = False
        self._will_retry = False
        self._problem: str | None = None
        api, model = config.route
        self._is_adaptive = api == "messages" and families.thinks_adaptively(model)

    @property
    def requested_model(self) -> str | None:
        return self.config.route[1]

    def argv(self) -> list[str]:
        config = self.config
        options = {"--fork" if config.branch else "--session": config.conversation}
        if not self._is_adaptive:
            options["--thinking"] = config.options.effort
        elif self._adaptive_effort:
            options["--extension"] = f"{HOME}/{THINKING_FILE}"
        return [
            "pi",
            *("--mode", "rpc", "--offline", "--provider", "gateway", "--model", config.route[1]),
            *[word for option, value in options.items() if value for word in (option, value)],
        ]

    def files(self) -> dict[str, str]:
        api, model = self.config.route
        provider = {
            "baseUrl": URL if api == "messages" else f"{URL}/v1",
            "api": APIS[api],
            "apiKey": PLACEHOLDER_KEY,
            "models": [self._model_settings(model)],
        }
        files = {
            ".pi/agent/models.json": json.dumps({"providers": {"gateway": provider}}),
            ".pi/agent/settings.json": json.dumps({"retry": {"enabled": True}}),
            ".pi/agent/AGENTS.md": self.config.instructions,
        }
        if self._adaptive_effort:
            files[THINKING_FILE] = THINKING % self._adaptive_effort
        return files

    @property
    def _adaptive_effort(self) -> str | None:
        """Return the effort in Anthropic's terms, which lack two of Pi's."""
        effort = self.config.options.effort
        if not self._is_adaptive or effort == "off":
            return None
        return "low" if effort == "minimal" else effort

    def _model_settings(self, model: str) -> dict[str, Any]:
        settings: dict[str, Any] = {"id": model, "reasoning": bool(self.config.options.effort)}
        if self._is_adaptive:
            settings |= {"reasoning": False, "maxTokens": LONGEST_ANSWER}
        elif families.is_openai_reasoner(model):
            # With no effort too. Otherwise it sends reasoning back by id alone, and the provider has not stored it.
            settings |= {"reasoning": True, "maxTokens": LONGEST_ANSWER, "thinkingLevelMap": {"xhigh": "xhigh"}}
        if families.sees_images(model):
            settings["input"] = ["text", "image"]
        return settings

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
                self._running = True
                self._will_retry = False
            case {"type": "auto_retry_start", "errorMessage": error}:
                self._will_retry = True
                status = re.match(r"\d{3}\b", error)
                if status and is_final(int(status[0])):  # it retries whatever mentions 500, such as a budget of 5000
                    self.send({"type": "abort_retry"})
            case {"type": "auto_retry_end", "success": False}:
                self._will_retry = False
                self.send({"type": "get_state", "id": "last"})
            case {"type": "compaction_end"}:  # after an overflow, it goes on by itself
                self._will_retry = bool(self._problem and message.get("willRetry"))
                self.send({"type": "get_state", "id": "last"})
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": reason} as said}:
                self._problem = said.get("errorMessage") or reason if reason in ("error", "aborted") else None
                self.said = [str(part["text"]) for part in said["content"] if part["type"] == "text"]
            case {"type": "agent_end"}:  # it exits with 0 whatever happened
                self._running = False
                self.send({"type": "get_state", "id": "last"})
