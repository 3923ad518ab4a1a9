"""Codex, through `codex app-server`."""

import json
from typing import Any

from appliance.door.environment import URL
from appliance.turns.harnesses.adapter import WORKTREE, Brief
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
stream_max_retries = 0 # it would retry a refusal too
"""


class Codex(RpcAdapter):
    image = "codex"

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._turn: str | None = None
        self._unsent: list[str] = []
        self._steering = 0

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
        """With no turn running: start one if mail is left over, and otherwise finish."""
        if self._turn or self._steering:
            return None
        if not self._unsent:
            return self.finish(True)
        text, self._unsent = "\n".join(self._unsent), []
        self.ask("turn/start", self._input(text) | {"effort": self.brief.options.effort}, lambda _: None)

    def _input(self, text: str) -> dict[str, Any]:
        return {"threadId": self.conversation, "input": [{"type": "text", "text": text}]}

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
        if not method.startswith(("turn/", "item/")) or params.get("threadId") != self.conversation:  # a subagent's
            return
        if method == "item/completed" and params["item"]["type"] == "agentMessage":
            self.said = [str(params["item"]["text"])]
        elif method == "turn/started":
            self._turn = params["turn"]["id"]
        elif method == "turn/completed" and params["turn"]["status"] == "completed":
            self._turn = None
            self._carry_on()
        elif method == "turn/completed":
            self.finish(False, (params["turn"].get("error") or {}).get("message", params["turn"]["status"]))
