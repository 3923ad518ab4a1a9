"""Claude Code, over its `stream-json` input and output."""

import json
from typing import Any

from appliance.turns.harnesses.adapter import Adapter

# Before each fetch it would ask api.anthropic.com about the host. Here the policy decides.
SETTINGS = {"skipWebFetchPreflight": True}


class ClaudeCode(Adapter):
    image = "claude-code"
    skills_folder = ".claude/skills"
    default_api = "anthropic"
    known_models = (
        *("claude-opus-5-6", "claude-opus-5-5", "claude-opus-5", "claude-sonnet-5-5", "claude-sonnet-5"),
        *("claude-opus-4-8", "claude-opus-4-7", "claude-opus-4-6", "claude-sonnet-4-6"),
        *("claude-opus-4-5", "claude-sonnet-4-5", "claude-haiku-5-5", "claude-haiku-4-5"),
        *("claude-fable-5-2", "claude-fable-5-1", "claude-fable-5"),  # dearer than the default, so last
    )

    @property
    def requested_model(self) -> str | None:
        name = (self.config.model or "").removesuffix("[1m]")
        is_alias = name.isalpha()  # such as `opus`
        return None if is_alias or not name else name

    def argv(self) -> list[str]:
        config = self.config
        options = {"--model": config.model, "--effort": config.options.effort, "--resume": config.conversation}
        argv = [
            "claude",
            *("--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
            "--dangerously-skip-permissions",  # the sandbox is the permission system
            *("--settings", json.dumps(SETTINGS)),
            *[word for option, value in options.items() if value for word in (option, value)],
        ]
        if config.branch and config.conversation:
            argv.append("--fork-session")
        if not config.may_search:
            argv += ["--disallowedTools", "WebSearch,WebFetch"]
        return argv

    def env(self) -> dict[str, str]:
        return {
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK": "1",  # or it answers a 403 by trying other models
            "BASH_DEFAULT_TIMEOUT_MS": "3600000",
            "BASH_MAX_TIMEOUT_MS": "3600000",
        }

    def files(self) -> dict[str, str]:
        subagents = {
            f".claude/agents/{each.name}.md": f"---\nname: {each.name}\ndescription: {each.about}\n---\n{each.prompt}\n"
            for each in self.config.subagents
        }
        return {".claude/CLAUDE.md": self.config.instructions, **subagents}

    def begin(self, prompt: str) -> None:
        self.deliver(prompt)

    def deliver(self, text: str) -> bool:
        # It takes this up at its next step. If the turn ends first, it takes another before it exits.
        self.send({"type": "user", "message": {"role": "user", "content": text}})
        return True

    def receive(self, message: dict[str, Any]) -> None:
        if message["type"] == "system" and message["subtype"] == "init":
            self.conversation = message["session_id"]
        elif message["type"] == "result":  # its subtype says `success` even when the API failed
            failed = message["is_error"]
            self.said = [] if failed else [str(message.get("result") or "")]
            self.finish(not failed, failed and (message.get("result") or message.get("errors")))
