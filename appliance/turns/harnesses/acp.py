"""The Agent Client Protocol: the way in for OpenCode, and for any other harness that speaks it."""

from typing import Any

from appliance.turns.harnesses.adapter import WORKTREE, HarnessConfig
from appliance.turns.harnesses.rpc import RpcAdapter


class Acp(RpcAdapter):
    """An ACP client. The protocol cannot add to a running prompt, so mail cancels it and prompts again."""

    needs_command = True

    def __init__(self, config: HarnessConfig) -> None:
        super().__init__(config)
        self._unsent: list[str] = []
        self._prompting = False
        self._message: str | None = None
        self._tools: set[str] = set()

    def argv(self) -> list[str]:
        return self.own_command()

    def preamble(self) -> list[str]:
        """Return the text that opens a new conversation, since the protocol has no place for instructions."""
        return [self.config.instructions]

    def begin(self, prompt: str) -> None:
        self._unsent = [prompt]
        self.request("initialize", {"protocolVersion": 1, "clientCapabilities": {}}, self._open_session)

    def _open_session(self, result: Any) -> None:
        abilities = result.get("agentCapabilities", {})
        place = {"cwd": WORKTREE, "mcpServers": []}
        if self.conversation and self.config.branch:
            self.request("session/fork", place | {"sessionId": self.conversation}, self._session_opened)
        elif self.conversation and abilities.get("loadSession"):
            self.request("session/load", place | {"sessionId": self.conversation}, self._session_opened)
        else:
            self._unsent[:0] = self.preamble()
            self.request("session/new", place, self._session_opened)

    def _session_opened(self, result: Any) -> None:
        self.conversation = (result or {}).get("sessionId") or self.conversation
        self._prompt()

    def _prompt(self) -> None:
        text = "\n".join(self._unsent)
        self._unsent = []
        self._prompting = True
        self._tools.clear()
        self.said = []  # loading a session replays all that was said in it
        self.request(
            "session/prompt",
            {"sessionId": self.conversation, "prompt": [{"type": "text", "text": text}]},
            self._answered,
        )

    def _answered(self, result: Any) -> None:
        self._prompting = False
        if self._unsent:
            self._prompt()
            return
        completed = result["stopReason"] in ("end_turn", "max_turn_requests", "max_tokens")
        self.finish(completed, not completed and f"it stopped with {result['stopReason']}")

    def deliver(self, text: str) -> bool:
        if not self._prompting or self._tools:  # cancelling would kill the tool, which may be `coral eval` itself
            return False
        self._unsent.append(text)
        self.notify("session/cancel", {"sessionId": self.conversation})
        return True

    def on_message(self, method: str, params: Any) -> Any:
        if method == "session/request_permission":  # the sandbox is the permission system
            allowing = (option["optionId"] for option in params["options"] if option["kind"].startswith("allow"))
            return {"outcome": {"outcome": "selected", "optionId": next(allowing, None)}}
        update = params["update"] if method == "session/update" else {}
        if update.get("sessionUpdate") == "agent_message_chunk":
            if update.get("messageId") != self._message:
                self.said = []
                self._message = update.get("messageId")
            self.said.append(str(update["content"].get("text", "")))
        elif update.get("sessionUpdate") == "tool_call":  # what came before it was not the answer
            self.said = []
        if tool := update.get("toolCallId"):
            status = update.get("status")
            if status in ("completed", "failed"):
                self._tools.discard(tool)
            elif status:
                self._tools.add(tool)
        return None
