"""Backups, clean-up, monitoring and the system service."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli import output
from appliance.cli.client import Client, NotRunning
from appliance.cli.options import Command, Groups, Json
from appliance.errors import BadInput, Failure
from appliance.home import Home, user_name

SYSTEM_UNITS = Path("/etc/systemd/system")


def _own_home() -> Home:
    if (home := Home()).is_shared:
        raise Failure("this works on the home's files; run it as the appliance's account, with APPLIANCE_HOME set")
    return home


def _size(count: int) -> str:
    return f"{count / (1 << 20):,.1f} MiB"


def health(as_json: Json = False) -> None:
    """Check the running appliance. The exit code is 1 if anything needs attention."""
    try:
        found = Client().ask("GET", "health")
    except NotRunning as absent:
        found = {"ok": False, "checks": [{"name": "supervisor", "ok": False, "detail": str(absent)}]}
    rows = [{"check": each["name"], "result": "ok" if each["ok"] else "FAIL", **each} for each in found["checks"]]
    if as_json:
        output.emit(found)
    else:
        output.table(rows, ("check", "result", "detail"), width=400)
    raise typer.Exit(not found["ok"])


def metrics() -> None:
    """Print the metrics, in Prometheus's text format."""
    with closing(Client().open("GET", "metrics")) as answer:
        sys.stdout.buffer.write(answer.read())


def _pauser(home: Home) -> Callable[[str], AbstractContextManager[object]]:
    """Return a function that has the supervisor pause a volume's sandbox for as long as a block lasts."""
    client = Client(home)

    @contextmanager
    def paused(volume: str) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(NotRunning):
                if volume.partition(".")[0] in (work["id"] for work in client.ask("GET", "work", state="running")):
                    answer = stack.enter_context(closing(client.open("POST", "backups", "pauses", volume)))
                    if error := json.loads(answer.readline() or "{}").get("error"):
                        raise Failure(f"the volume {volume} cannot be read whole: {error}")
            yield

    return paused


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new .tar.gz.")],
    keys: Annotated[bool, typer.Option("--keys", help="With the signing key and all other keys.")] = False,
    no_volumes: Annotated[bool, typer.Option("--no-volumes", help="Without worktrees and plugins' state.")] = False,
    as_json: Json = False,
) -> None:
    """Copy the home into one file, even while it runs."""
    from appliance.upkeep.backup import take

    home = _own_home()
    if os.geteuid() and not no_volumes and any(home.volumes.glob("*")):
        raise BadInput("volumes belong to sandboxes' uids; run this as root or under `podman unshare`, or --no-volumes")
    done = take(home, file.absolute(), keys=keys, volumes=not no_volumes, paused=_pauser(home))
    try:
        with suppress(NotRunning):
            Client(home).ask("POST", "backups", body={"sha256": done.sha256, "events": done.events, "keys": keys})
    except Failure as error:
        output.note(f"The backup is whole, but the ledger does not record it: {error}")
    lines = [
        f"Backed up {done.events} events to {file} ({_size(done.size)}), {'WITH' if keys else 'without'} keys.",
        f"SHA-256: {done.sha256}",
        *(f"Left out {output.cell(each, 300)}" for each in done.left_out[:20]),
    ]
    output.report(as_json, {"file": str(file), **vars(done)}, "\n".join(lines))


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    key: Annotated[
        Path | None, typer.Option(metavar="PUB", exists=True, dir_okay=False, help="A public key that you kept.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a new home from a backup. It starts halted."""
    from appliance.upkeep.backup import restore

    home = _own_home()
    actor = f"operator/{user_name(os.getuid())}"
    done = restore(file, home, actor, key.read_text("utf-8-sig", "replace") if key else None)
    lines = [f"Verified and restored {done.events} events in {home.root}. The log goes on as {done.origin}."]
    if done.new_key:
        lines.append("It has a new signing key. Give verifiers the output of `appliance audit key`.")
    lines += [f"Provider {name} needs its key: `appliance provider rotate {name}`." for name in done.keyless_providers]
    lines.append("Everything is halted. Start the appliance, and `appliance release` resumes the work.")
    output.report(as_json, {"home": str(home.root), **vars(done)}, "\n".join(lines))


def gc(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="How long ago the work must have ended.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="List it, and remove nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Remove old worktrees and environments. Attempts, Revisions and the ledger stay."""
    if older_than.isdigit():
        raise BadInput(f"give the age a unit, such as {older_than}d")
    try:
        found = Client().ask("POST", "gc", body={"older_than": older_than, "dry_run": dry_run})
    except BadInput as error:
        raise BadInput(str(error).replace("older_than", "--older-than")) from None
    total = sum(each["bytes"] for each in found)
    if as_json:
        output.emit({"dry_run": dry_run, "bytes": total, "garbage": found})
        return
    rows = [each | {"size": _size(each["bytes"])} for each in found]
    output.table(rows, ("path", "size", "why"), f"Nothing older than {older_than} can go.")
    if found:
        output.say(f"\n{'Would free' if dry_run else 'Freed'} {_size(total)}.")


def install(
    options: Annotated[list[str] | None, typer.Argument(metavar="[-- OPTION...]", help="For `start`.")] = None,
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the unit.")] = SYSTEM_UNITS,
    show: Annotated[bool, typer.Option("--print", help="Print the unit, and write nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Write a hardened systemd unit, for $APPLIANCE_HOME or else /var/lib/appliance."""
    from appliance.upkeep import systemd

    home = Home(Path(os.environ.get("APPLIANCE_HOME") or systemd.HOME))
    text = systemd.unit(sys.executable, home.root, options or [])
    if show:
        output.report(as_json, {"unit": text}, text.rstrip())
        return
    if not os.access(folder, os.W_OK):
        raise Failure(f"cannot write in {folder}; it must exist, and this needs root")
    program = Path(sys.prefix), Path(sys.executable).resolve(), Path(__file__).resolve()
    if folder == SYSTEM_UNITS and (weak := systemd.exposed(*program)):
        raise Failure(f"an account other than root can change {weak}, which would run as root; install in /opt")
    home.create()
    path = folder / systemd.UNIT
    path.write_text(text)
    path.chmod(0o644)
    then = "systemctl daemon-reload && systemctl enable --now appliance"
    output.report(as_json, {"file": str(path), "home": str(home.root)}, f"Wrote {path}. Start it with:\n  {then}")


COMMANDS: list[Command] = [health, metrics, backup, restore, gc]
GROUPS: Groups = {"service": ("The appliance under systemd.", [install])}
