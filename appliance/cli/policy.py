"""`appliance policy`. Only `apply` needs the supervisor."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from appliance.cli import lazy, options, output
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json, PolicyName
from appliance.errors import BadInput
from appliance.home import Home

if TYPE_CHECKING:
    from appliance.policy.host import HostPolicy
    from appliance.policy.model import Policy

File = Annotated[str, typer.Argument(metavar="FILE", help="A policy file, or a preset.")]
RoleName = Literal["harness", "grader", "candidate", "setup", "plugin", "script"]


def _host() -> "HostPolicy | None":
    from appliance.policy import ceiling

    home = Home()
    return ceiling.stored(lazy.ledger()) if home.is_shared or home.ledger.exists() else None


def _effective(name: str | None) -> "Policy":
    from appliance.policy import ceiling

    host = _host()
    return ceiling.effective(ceiling.requested(name, host), host)


def _print_changes(changes: list[dict[str, Any]]) -> None:
    widest_first = sorted(changes, key=lambda change: change["direction"], reverse=True)
    output.say("\n".join(f"{change['direction']:<9} {change['text']}" for change in widest_first) or "No difference.")


def check(file: File, as_json: Json = False) -> None:
    """Check a policy file."""
    from appliance.policy import files

    digest = files.load_host(file).ceiling.digest
    output.report(as_json, {"ok": True, "digest": digest}, f"{file} is a valid policy, with the digest {digest}.")


def apply(file: File, as_json: Json = False) -> None:
    """Make a file the host policy: a ceiling over all work, including what is running."""
    done = Client().ask("PUT", "policy", body=options.policy_choice(file))
    if as_json:
        output.emit(done)
        return
    _print_changes(done["changes"])
    output.say(f"{file} is now the host policy.")


def show(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]")] = None,
    policy: PolicyName = None,
    as_json: Json = False,
) -> None:
    """Print what work would get, with the host's ceiling applied. With no file, the host policy."""
    from appliance import yamltext

    effective = _effective(file or policy)
    shown = (effective if file or policy else _host() or effective).model_dump(mode="json")
    if as_json:
        output.emit(shown)
        return
    output.say(f"# digest {effective.digest}")
    sys.stdout.write(yamltext.dump(shown))


def diff(
    first: File, second: Annotated[str | None, typer.Argument(metavar="[FILE]")] = None, as_json: Json = False
) -> None:
    """Mark each change as wider or narrower: between two files, or from the host policy to one."""
    from appliance.policy import compare, files

    before = files.load_host(first) if second else _host() or files.load_host("default")
    changes = [
        vars(change) | {"text": str(change)} for change in compare.changes(before, files.load_host(second or first))
    ]
    if as_json:
        output.emit(changes)
    else:
        _print_changes(changes)


def explain(
    role: Annotated[RoleName, typer.Option()] = "harness",
    host: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="A name, address or URL. It is not looked up.")
    ] = None,
    model: str | None = None,
    package: str | None = None,
    policy: PolicyName = None,
    as_json: Json = False,
) -> None:
    """May this role reach that host, model or package, and by which rule? Exits with 1 if not."""
    from packaging.utils import canonicalize_name

    from appliance.policy import ceiling, hosts

    if [host, model, package].count(None) != 2:
        raise BadInput("give one of --host, --model and --package")
    grant = ceiling.grant(_effective(policy), role, _host())
    if host is not None:
        name, port = _split(host)
        address = hosts.literal(name)
        verdict = grant.host(
            name, port, private=name == "localhost" or (address is not None and not hosts.is_public(address))
        )
    else:
        verdict = grant.model(model) if model is not None else grant.package(canonicalize_name(package or ""))
    output.report(as_json, vars(verdict), f"Allowed, by {verdict.reason}" if verdict.allowed else f"Refused: {verdict}")
    raise typer.Exit(not verdict.allowed)


def _split(text: str) -> tuple[str, int]:
    from urllib.parse import urlsplit

    from appliance.policy import hosts

    try:
        if hosts.literal(text) is not None:
            return hosts.canonical(text), 443
        url = urlsplit(text if "://" in text else f"//{text}")
        return hosts.canonical(url.hostname or ""), url.port or (80 if url.scheme == "http" else 443)
    except ValueError as error:
        raise BadInput(f"--host: {error}") from None


def schema(as_json: Json = True) -> None:
    """Print the JSON Schema of a policy file, for an editor."""
    import json

    from appliance.policy import files

    print(json.dumps(files.schema(), indent=2))


COMMANDS: list[Command] = []
GROUPS: Groups = {"policy": ("What untrusted code may do.", [check, apply, show, diff, explain, schema])}
