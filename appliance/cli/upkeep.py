"""Backups, clean-up and the system service."""

from appliance.cli.options import Command, Groups

COMMANDS: list[Command] = []
GROUPS: Groups = {}
