"""`appliance ui`."""

import os
from typing import Annotated

import typer

from appliance.cli import output
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json


def ui(
    port: Annotated[
        int | None, typer.Option(min=1024, max=65535, help="On 127.0.0.1. By default, any that is free.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a link that signs you in to the dashboard."""
    # No browser is started: its command line would show the link to every account on the host.
    link = Client().ask("POST", "ui", "links", port=port)
    if as_json:
        output.emit(link)
        return
    output.say(link["url"])
    output.note(f"It signs in {link['actor']} once, within {link['seconds'] // 60} minutes.")
    if "SSH_CONNECTION" in os.environ:
        output.note(
            f"On your own machine, first: ssh -NL {link['port']}:127.0.0.1:{link['port']} {os.uname().nodename}"
        )


COMMANDS: list[Command] = [ui]
GROUPS: Groups = {}
