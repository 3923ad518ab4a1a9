"""OpenCode, over the Agent Client Protocol."""

import json
from typing import Any

from appliance.door.environment import LOOPBACK_ADDRESSES, OWN_NAMES, PLACEHOLDER_KEY, URL
from appliance.turns.harnesses import families
from appliance.turns.harnesses.acp import Acp

SDKS = {"messages": "@ai-sdk/anthropic", "chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai"}
LIMIT = {"context": 128_000, "output": 32_000}
"""OpenCode knows nothing of a custom provider's models, and without a limit it never compacts ahead of time."""

NO_VARIANTS = {name: {"disabled": True} for name in ("none", "minimal", "low", "medium", "high", "xhigh", "max")}
"""Over this protocol it picks a model's first variant, which is the least effort, whatever the options say."""

# At every start it installs its plugin library from npm, unless its folder looks as if that has been done.
ALREADY_INSTALLED = {
    ".config/opencode/node_modules/.keep": "",
    ".config/opencode/package-lock.json": json.dumps(
        {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    ),
}


class OpenCode(Acp):
    image = "opencode"
    needs_command = False
    needs_model = True

    @property
    def requested_model(self) -> str | None:
        return self.config.route[1]

    def argv(self) -> list[str]:
        return ["opencode", "acp"]

    def preamble(self) -> list[str]:
        return []

    def env(self) -> dict[str, str]:
        # It talks to a server of its own on 127.0.0.1, even where the policy makes that address mean the host.
        own_server = dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join((*OWN_NAMES, *LOOPBACK_ADDRESSES)))
        return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1", **own_server}

    def files(self) -> dict[str, str]:
        api, model = self.config.route
        provider = {
            "npm": SDKS[api],
            "options": {"baseURL": f"{URL}/v1", "apiKey": PLACEHOLDER_KEY},
            "models": {model: self._model_settings()},
        }
        subagents = {
            each.name: {"mode": "subagent", "description": each.about, "prompt": each.prompt}
            for each in self.config.subagents
        }
        config = {
            "model": f"gateway/{model}",
            "provider": {"gateway": provider},
            "permission": {"*": "allow", "webfetch": "allow" if self.config.may_search else "deny"},
            "agent": {"title": {"disable": True}, **subagents},
        }
        return {
            ".config/opencode/opencode.json": json.dumps(config),
            ".config/opencode/AGENTS.md": self.config.instructions,
            **ALREADY_INSTALLED,
        }

    def _model_settings(self) -> dict[str, Any]:
        api, model = self.config.route
        settings: dict[str, Any] = {"limit": LIMIT, "reasoning": families.is_openai_reasoner(model)}
        settings["variants"] = NO_VARIANTS
        if effort := self.config.options.effort:
            settings["options"] = {"effort" if api == "messages" else "reasoningEffort": effort}
        if families.sees_images(model):
            settings["modalities"] = {"input": ["text", "image"], "output": ["text"]}
        return settings
