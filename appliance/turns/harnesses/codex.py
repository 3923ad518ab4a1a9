"""Codex, through `codex app-server`."""

import json
from typing import Any

from appliance.door.environment import URL
from appliance.turns.harnesses.adapter import WORKTREE, Brief, is_final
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
"""In seconds. Together they outlast a rate limit by the minute."""


def _status(error: dict[str, Any]) -> int | None:
    """The HTTP status behind one of its errors. `codexErrorInfo` is a name, or else `{name: details}`."""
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

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._turn: str | None = None
        self._unsent: list[str] = []
        self._steering = 0
        self._retries = 0
        self._must_retry = False

    @property
    def requested_model(self) -> str | None:
        return self.brief.model

    def argv(self) -> list[str]:
        return ["codex", "app-server"]

    def files(self) -> dict[str, str]:
        helpers = {
            f".codex/agents/{each.name}.toml": "".join(
                f"{key} = {json.dumps(value)}\n"
                for key, value in (
                    ("name", each.name),
                    ("description", each.about),
                    ("developer_instructions", each.prompt),
                )
            )
            for each in self.brief.specialists
        }
        config = CONFIG.format(url=URL, search="live" if self.brief.may_search else "disabled")
        return {".codex/config.toml": config, ".codex/AGENTS.md": self.brief.instructions, **helpers}

    def begin(self, prompt: str) -> None:
        self._unsent.append(prompt)
        self.ask("initialize", {"clientInfo": {"name": "appliance", "version": "1"}}, self._open_thread)

    def _open_thread(self, _result: Any) -> None:
        brief, settings = self.brief, {"cwd": WORKTREE, "model": self.brief.model}
        self.tell("initialized", {})
        if brief.conversation:
            method = "thread/fork" if brief.branch else "thread/resume"
            self.ask(method, settings | {"threadId": brief.conversation, "excludeTurns": True}, self._thread_opened)
        else:
            self.ask("thread/start", settings, self._thread_opened)

    def _thread_opened(self, result: Any) -> None:
        self.conversation = result["thread"]["id"]
        self._carry_on()

    def _carry_on(self) -> None:
        """With no turn running: start one for a retry or for mail that is left over, and otherwise finish."""
        if self._turn or self._steering or self.finished:
            return None
        if not self._unsent and not self._must_retry:
            return self.finish(True)
        text = "\n".join(self._unsent)
        self._unsent = []
        self._must_retry = False
        self.ask("turn/start", self._input(text) | {"effort": self.brief.options.effort}, _ignore)

    def _input(self, text: str) -> dict[str, Any]:
        return {"threadId": self.conversation, "input": [{"type": "text", "text": text}] if text else []}

    def deliver(self, text: str) -> bool:
        def answered(unsent: list[str]) -> None:
            self._steering, self._unsent = self._steering - 1, self._unsent + unsent
            self._carry_on()

        if self._turn:
            self._steering += 1
            steering = self._input(text) | {"expectedTurnId": self._turn}
            self.ask("turn/steer", steering, lambda _: answered([]), lambda _: answered([text]))
        return bool(self._turn)

    def hear(self, method: str, params: Any) -> None:
        if self.finished or not isinstance(params, dict) or params.get("threadId") != self.conversation:  # a subagent's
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
            # It would ask five times more.
            self.ask("turn/interrupt", {"threadId": self.conversation, "turnId": self._turn}, _ignore, _ignore)
            self.finish(False, params["error"].get("additionalDetails") or params["error"]["message"])

    def _turn_ended(self, turn: dict[str, Any]) -> None:
        """It retries a broken stream by itself, but a 429 only if that has a Retry-After."""
        error = turn.get("error") or {}
        if turn["status"] != "completed":
            if not _is_congestion(error) or self._retries == len(RETRY_PAUSES):
                return self.finish(False, error.get("message", turn["status"]))
            self.pause = RETRY_PAUSES[self._retries]
            self._retries += 1
            self._must_retry = True
        self._turn = None
        self._carry_on()
