"""The dashboard."""

from appliance.cli.options import Command, Groups

COMMANDS: list[Command] = []
GROUPS: Groups = {}
