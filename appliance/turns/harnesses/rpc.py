"""JSON-RPC over stdio, for the harnesses that speak it."""

from collections.abc import Callable
from itertools import count
from typing import Any

from appliance.turns.harnesses.adapter import Adapter, HarnessConfig

Callback = Callable[[Any], None]


class RpcAdapter(Adapter):
    def __init__(self, config: HarnessConfig) -> None:
        super().__init__(config)
        self._numbers = count(1)
        self._pending: dict[int, tuple[Callback, Callback]] = {}

    def request(
        self, method: str, params: dict[str, Any], on_result: Callback, on_error: Callback | None = None
    ) -> None:
        """Send a request. Without `on_error`, an error fails the turn."""

        def fail(error: Any) -> None:
            self.finish(False, f"{method}: {error.get('message')}")

        number = next(self._numbers)
        self._pending[number] = on_result, on_error or fail
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def receive(self, message: dict[str, Any]) -> None:
        if "method" not in message:
            on_result, on_error = self._pending.pop(message["id"])
            if "error" in message:
                on_error(message["error"])
            else:
                on_result(message["result"])
            return
        result = self.on_message(message["method"], message.get("params"))
        if "id" in message:
            answer = {"error": {"code": -32601, "message": "not supported"}} if result is None else {"result": result}
            self.send({"jsonrpc": "2.0", "id": message["id"], **answer})

    def on_message(self, method: str, params: Any) -> Any:
        """Handle a notification or a request from the harness. For a request, return the result."""
