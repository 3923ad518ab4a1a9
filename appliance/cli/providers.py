"""`appliance provider`."""

import sys
from typing import Annotated, Literal

import typer

from appliance.cli import output
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json
from appliance.errors import BadInput

KeyStdin = Annotated[
    bool, typer.Option("--key-stdin", help="Read the key from stdin. In a terminal it is asked for, unseen.")
]
URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com"}


def _read_key() -> str:
    from getpass import getpass

    return getpass("Key: ") if sys.stdin.isatty() else sys.stdin.buffer.read(1 << 14).decode(errors="replace")


def add(
    name: str,
    api: Annotated[Literal["anthropic", "openai"], typer.Option()],
    models: Annotated[
        list[str], typer.Option(metavar="GLOB", help="The models to send to it. Repeat it, or use commas.")
    ],
    url: Annotated[str | None, typer.Option(help="Without /v1. By default, the maker of the API.")] = None,
    key_stdin: KeyStdin = False,
    credential: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this systemd credential as the key.")
    ] = None,
    price: Annotated[
        str | None, typer.Option(metavar="IN,OUT", help="Dollars for a million tokens, for models with no list price.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Add a provider. Its key never enters a sandbox."""
    if key_stdin == bool(credential):
        raise BadInput("give either --key-stdin or --credential NAME")
    if price and price.count(",") != 1:
        raise BadInput(f"--price is two numbers, such as 3,15 or 0.25,1.25, not {price}")
    provider = {
        "name": name,
        "api": api,
        "url": url or URLS[api],
        "models": [pattern.strip() for each in models for pattern in each.split(",")],
        "price": price and dict(zip(("input", "output"), price.split(","), strict=True)),
        "credential": credential,
    }
    added = Client().ask("POST", "providers", body={"provider": provider, "key": _read_key() if key_stdin else None})
    output.report(
        as_json, added, f"Added {name}, with the key {added['key']}. `appliance provider test {name}` tries it."
    )


def list_(as_json: Json = False) -> None:
    """List providers, with each key's fingerprint."""
    found = Client().ask("GET", "providers")
    rows = (each | {"models": ", ".join(each["models"])} for each in found)
    if as_json:
        output.emit(found)
    else:
        output.table(rows, ("name", "api", "url", "models", "key"), "No providers yet.")


def test(name: str, as_json: Json = False) -> None:
    """Check that a provider answers and takes its key. This costs nothing."""
    found = Client().ask("POST", "providers", name, "test")
    output.report(as_json, found, f"{name} answers. Of your models it lists: {', '.join(found['models']) or 'none'}")


def rotate(name: str, key_stdin: KeyStdin = False, as_json: Json = False) -> None:
    """Replace a provider's key, or read its systemd credential again."""
    rotated = Client().ask("PUT", "providers", name, "key", body={"key": _read_key() if key_stdin else None})
    output.report(as_json, rotated, f"{name} now has the key {rotated['key']}.")


def remove(name: str, as_json: Json = False) -> None:
    """Remove a provider and delete its key."""
    output.report(as_json, Client().ask("DELETE", "providers", name), f"Removed {name}.")


COMMANDS: list[Command] = []
GROUPS: Groups = {"provider": ("Model providers and their keys.", [add, list_, test, rotate, remove])}
