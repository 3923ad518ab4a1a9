"""`appliance exec`."""

import codecs
import os
import sys
from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Any

import typer

from appliance.cli import output
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, PolicyName, policy_choice
from appliance.errors import Failure


def exec_(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    policy: PolicyName = None,
    image: Annotated[str, typer.Option(metavar="I", help="See `appliance image list`.")] = "base",
) -> None:
    """Run one command in the harness envelope. Its stdio and exit code pass through."""
    import threading

    client = Client()
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}

    def send_stdin(sandbox: str) -> None:
        with suppress(Failure, OSError):  # the command may end without reading it
            client.ask(
                "PUT", "exec", sandbox, "stdin", upload=iter(lambda: os.read(0, 1 << 16), b"") if sys.stdin else None
            )

    def on_message(message: dict[str, Any]) -> None:
        [(kind, content)] = message.items()
        if kind == "progress":
            output.note(content)
        elif kind == "sandbox":
            threading.Thread(target=send_stdin, args=(content,), daemon=True).start()
        else:
            stream = getattr(sys, kind)
            data = b64decode(content)
            # A file or pipe gets the bytes. A terminal gets text.
            stream.buffer.write(
                output.safe(decoders[kind].decode(data).replace("\r\n", "\n")).encode() if stream.isatty() else data
            )
            stream.buffer.flush()

    # A file or pipe gets the command's stderr alone.
    body = {"argv": command, "image": image, "show_budget": sys.stderr.isatty(), **policy_choice(policy)}
    done = client.job("POST", "exec", body=body, on_message=on_message)
    for reason in done["refusals"]:
        output.note(f"appliance: refused: {output.cell(reason, 600)}")
    if done["cause"] != "exit":
        raise Failure(f"the command was ended at its limit on {done['cause']}; see `appliance show {done['sandbox']}`")
    raise typer.Exit(done["exit_code"])


COMMANDS: list[Command] = [exec_]
GROUPS: Groups = {}
