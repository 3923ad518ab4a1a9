"""JSON-RPC over stdio, for the harnesses that speak it."""

from collections.abc import Callable
from itertools import count
from typing import Any

from appliance.turns.harnesses.adapter import Adapter, Brief

Then = Callable[[Any], None]


class RpcAdapter(Adapter):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._numbers = count(1)
        self._asked: dict[int, tuple[Then, Then]] = {}

    def ask(self, method: str, params: dict[str, Any], then: Then, otherwise: Then | None = None) -> None:
        """By default, an error fails the turn."""
        number = next(self._numbers)
        self._asked[number] = then, otherwise or (lambda error: self.finish(False, f"{method}: {error.get('message')}"))
        self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    def tell(self, method: str, params: dict[str, Any]) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def receive(self, message: dict[str, Any]) -> None:
        if "method" not in message:
            then, otherwise = self._asked.pop(message["id"])
            otherwise(message["error"]) if "error" in message else then(message["result"])
            return
        result = self.hear(message["method"], message.get("params"))
        if "id" in message:
            answer = {"error": {"code": -32601, "message": "not supported"}} if result is None else {"result": result}
            self.send({"jsonrpc": "2.0", "id": message["id"], **answer})

    def hear(self, method: str, params: Any) -> Any:
        """A notification, or a request. For a request, returns the result."""
