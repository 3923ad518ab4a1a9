"""Hosts a Python plugin: starts its runtime, and then does what the appliance asks. plugin.mjs is its twin."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import traceback
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from appliance.turns.coral_cli import door

CODE = "/plugin"
STATE = "/state"
COMMAND_SECONDS = 100


def post(path: str, value: Any) -> None:
    door.ask("POST", path, [json.dumps(value).encode()])


class Host:
    def __init__(self) -> None:
        self._given = door.ask("GET", "start")
        self._runtime = None
        if self._given["runtime"]:
            sys.path.insert(0, CODE)
            given = {key: self._given[key] for key in ("id", "mode", "env")}
            context = SimpleNamespace(**given, stateRoot=STATE, emit=lambda event: post("emit", event))
            self._runtime = import_module("runtime").start(context)

    def run(self, agent: str, arguments: list[str], stdin: str) -> dict[str, Any]:
        given = self._given
        env = {"CORAL_PLUGIN_STATE": STATE, "CORAL_AGENT_ID": agent, "CORAL_PLUGIN_MODE": given["mode"]}
        done = subprocess.run(
            [sys.executable, f"{CODE}/bin/{given['command']}.py", *arguments],
            env={**os.environ, **given["env"], **env, "PYTHONPATH": CODE},
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
        )
        return {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}

    def _do(self, op: str, request: dict[str, Any]) -> Any:
        view = getattr(self._runtime, "view", None)
        if op == "run":
            return self.run(request["agent"], request["arguments"], request["stdin"])
        if op == "title":
            return getattr(view, "title", None)
        if op == "stop":
            return getattr(self._runtime, "stop", lambda: None)()
        if not (method := getattr(self._runtime if op == "receive" else view, op, None)):
            raise ValueError(f"it has no {op}")
        return method(*request["given"])

    def serve(self, request: dict[str, Any]) -> None:
        try:
            post("answer", {"number": request["number"], "result": self._do(request["op"], request)})
        except Exception as error:
            traceback.print_exc()
            post("answer", {"number": request["number"], "error": str(error)})


def main() -> None:
    host = Host()
    while True:
        threading.Thread(target=host.serve, args=(door.ask("GET", "next"),), daemon=True).start()
