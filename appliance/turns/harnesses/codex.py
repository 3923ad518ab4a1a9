"""Codex, through `codex app-server`."""

import json
from typing import Any

from appliance.door.environment import URL
from appliance.turns.harnesses.adapter import WORKTREE, HarnessConfig, is_final
from appliance.turns.harnesses.rpc import RpcAdapter

CONFIG = """\
model_provider = "gateway"
approval_policy = "never"
sandbox_mode = "danger-full-access" # the sandbox is outside it
web_search = "{search}"
check_for_update_on_startup = false
allow_login_shell = false # it would reset PATH
analytics.enabled = false
features.plugins = false
features.apps = false

[model_providers.gateway]
name = "gateway"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
supports_standalone_web_search = true # the only search that its newer models are offered
"""
RETRY_PAUSES = (2, 4, 8, 16, 32)
"""Seconds between retries. Together they outlast a rate limit by the minute."""


def _status(error: dict[str, Any]) -> int | None:
    """The HTTP status behind a Codex error. `codexErrorInfo` is a name, or else `{name: details}`."""
    info = error.get("codexErrorInfo")
    if not isinstance(info, dict):
        return None
    return next((details.get("httpStatusCode") for details in info.values()), None)


def _is_congestion(error: dict[str, Any]) -> bool:
    return _status(error) == 429 or error.get("codexErrorInfo") in ("rateLimitExceeded", "serverOverloaded")


def _ignore(_answer: Any) -> None:
    pass


class Codex(RpcAdapter):
    image = "codex"
    default_api = "openai"
    known_models = (
        *("gpt-6.3-astra", "gpt-6.2-sol", "gpt-6.2-astra", "gpt-6.1-terra", "gpt-6.1-sol", "gpt-6-astra"),
        *("gpt-6-sol", "gpt-6-luna", "gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna", "gpt-5.5"),
    )

    def __init__(self, config: HarnessConfig) -> None:
        super().__init__(config)
        self._turn: str | None = None
        self._unsent: list[str] = []
        self._steering = 0
        self._retries = 0
        self._must_retry = False

    @property
    def requested_model(self) -> str | None:
        return self.config.model

    def argv(self) -> list[str]:
        return ["codex", "app-server"]

    def files(self) -> dict[str, str]:
        subagents = {
            f".codex/agents/{each.name}.toml": "".join(
                f"{key} = {json.dumps(value)}\n"
                for key, value in (
                    ("name", each.name),
                    ("description", each.about),
                    ("developer_instructions", each.prompt),
                )
            )
            for each in self.config.subagents
        }
        config = CONFIG.format(url=URL, search="live" if self.config.may_search else "disabled")
        return {".codex/config.toml": config, ".codex/AGENTS.md": self.config.instructions, **subagents}

    def begin(self, prompt: str) -> None:
        self._unsent.append(prompt)
        self.request("initialize", {"clientInfo": {"name": "appliance", "version": "1"}}, self._open_thread)

    def _open_thread(self, _result: Any) -> None:
        config = self.config
        settings = {"cwd": WORKTREE, "model": self.config.model}
        self.notify("initialized", {})
        if config.conversation:
            method = "thread/fork" if config.branch else "thread/resume"
            self.request(
                method, settings | {"threadId": config.conversation, "excludeTurns": True}, self._thread_opened
            )
        else:
            self.request("thread/start", settings, self._thread_opened)

    def _thread_opened(self, result: Any) -> None:
        self.conversation = result["thread"]["id"]
        self._continue_or_finish()

    def _continue_or_finish(self) -> None:
        """If no turn is running, start one for a retry or for mail that is left over, and otherwise finish."""
        if self._turn or self._steering or self.finished:
            return
        if not self._unsent and not self._must_retry:
            self.finish(True)
            return
        text = "\n".join(self._unsent)
        self._unsent = []
        self._must_retry = False
        self.request("turn/start", self._input(text) | {"effort": self.config.options.effort}, _ignore)

    def _input(self, text: str) -> dict[str, Any]:
        return {"threadId": self.conversation, "input": [{"type": "text", "text": text}] if text else []}

    def deliver(self, text: str) -> bool:
        def answered(unsent: list[str]) -> None:
            self._steering -= 1
            self._unsent += unsent
            self._continue_or_finish()

        if self._turn:
            self._steering += 1
            steering = self._input(text) | {"expectedTurnId": self._turn}
            self.request("turn/steer", steering, lambda _: answered([]), lambda _: answered([text]))
        return bool(self._turn)

    def on_message(self, method: str, params: Any) -> None:
        # Subagents have threads of their own, whose messages are ignored.
        if self.finished or not isinstance(params, dict) or params.get("threadId") != self.conversation:
            return
        if method == "item/completed" and params["item"]["type"] != "userMessage":
            self._retries = 0
            if params["item"]["type"] == "agentMessage":
                self.said = [str(params["item"]["text"])]
        elif method == "turn/started":
            self._turn = params["turn"]["id"]
        elif method == "turn/completed":
            self._turn_ended(params["turn"])
        elif method == "error" and is_final(_status(params["error"]) or 0):
            # Codex would otherwise retry five times.
            self.request("turn/interrupt", {"threadId": self.conversation, "turnId": self._turn}, _ignore, _ignore)
            self.finish(False, params["error"].get("additionalDetails") or params["error"]["message"])

    def _turn_ended(self, turn: dict[str, Any]) -> None:
        """Finish, retry or continue.

        Codex retries a broken stream by itself, but a 429 only if that has a Retry-After.
        """
        error = turn.get("error") or {}
        if turn["status"] != "completed":
            if not _is_congestion(error) or self._retries == len(RETRY_PAUSES):
                self.finish(False, error.get("message", turn["status"]))
                return
            self.pause = RETRY_PAUSES[self._retries]
            self._retries += 1
            self._must_retry = True
        self._turn = None
        self._continue_or_finish()
