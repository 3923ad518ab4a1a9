"""Runs an agent's context.py, and prints the messages that it composes."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

WORKSPACE = "/input/workspace"


def _describe_agent(agent: dict[str, Any]) -> str:
    name = f"{agent['id']} (you)" if agent["self"] else agent["id"]
    return f"- {name}: writes to {', '.join(agent['sendsTo']) or 'nobody'}"


def _describe_plugin(plugin: dict[str, Any]) -> str:
    workspace = plugin["workspace"]
    text = f"{plugin['instructions'].strip()}\n\nMode: {plugin['mode']}. Its source is in {workspace['directory']}"
    if workspace["writable"]:
        text += ", a draft that you may commit to. A draft runs only once a Revision pins it."
    return text


def default(read: Callable[[str], str], context: dict[str, Any]) -> list[dict[str, Any]]:
    """Compose the default prompt: role, topology, plugins, initial context, input.

    `read` gives "" for a file that is not there.
    """
    agents = [_describe_agent(each) for each in context["swarm"]["agents"]]
    place = "This is a Fork, a trial copy of the swarm.\n" if context["scope"]["kind"] == "fork" else ""
    plugins = [_describe_plugin(each) for each in context["plugins"]]
    system = read("AGENTS.md"), f"# The swarm\n{place}" + "\n".join(agents), *plugins
    user = read("context/initial.md"), json.dumps(context["inputEvents"], ensure_ascii=False)
    return [
        {"role": role, "content": text}
        for role, texts in (("system", system), ("user", user))
        for text in texts
        if text
    ]


def read(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{path} is not a path within the workspace")
    with open(f"{WORKSPACE}/{path}", encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def main() -> None:
    with open("/input/context.json") as file:
        context = json.load(file)
    result = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the composer prints is its log
    sys.path.insert(0, WORKSPACE)

    def usual() -> list[dict[str, Any]]:
        return default(lambda path: read(path) if os.path.exists(f"{WORKSPACE}/{path}") else "", context)

    module = import_module("context")
    if not hasattr(module, "compose"):
        sys.exit("context.py must define compose(context)")
    with result:
        json.dump(module.compose(SimpleNamespace(**context, read=read, default=usual)), result)
