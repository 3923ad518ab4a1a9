"""The harnesses that a task can name. A custom one is a command and an image, never a class."""

from appliance.turns.harnesses.adapter import Adapter
from appliance.turns.harnesses.command import Command

ADAPTERS: dict[str, type[Adapter]] = {"command": Command}
NEED_A_COMMAND = ("command", "acp")
