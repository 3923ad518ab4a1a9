"""The harnesses that a task can name. A custom one is a command and an image, never a class."""

from appliance.turns.harnesses.acp import Acp
from appliance.turns.harnesses.adapter import Adapter
from appliance.turns.harnesses.claude_code import ClaudeCode
from appliance.turns.harnesses.codex import Codex
from appliance.turns.harnesses.command import Command
from appliance.turns.harnesses.opencode import OpenCode
from appliance.turns.harnesses.pi import Pi

ADAPTERS: dict[str, type[Adapter]] = {
    "claude_code": ClaudeCode,
    "codex": Codex,
    "pi": Pi,
    "opencode": OpenCode,
    "acp": Acp,
    "command": Command,
}


def canonical(name: str) -> str:
    """Return the key of `ADAPTERS` for any of a harness's spellings."""
    plain = name.replace("-", "_")
    return {"claude": "claude_code", "pi_agent": "pi"}.get(plain, plain)
