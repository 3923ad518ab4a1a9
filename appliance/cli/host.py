"""Starting, stopping, checking and halting the appliance, and its images."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from appliance.cli import output, waiting
from appliance.cli.client import Client, NotRunning
from appliance.cli.options import Command, Groups, Json, PolicyName, policy_choice
from appliance.cli.process import start_detached, stop_supervisor
from appliance.errors import Failure
from appliance.home import Home

Engine = Annotated[Literal["podman", "docker"], typer.Option(envvar="APPLIANCE_ENGINE")]
Base = Annotated[
    str | None, typer.Option(metavar="IMAGE", help="Use an image that the engine has, instead of building one.")
]
HaltId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="Work of any kind, ID/AGENT or a sandbox. By default, everything.")
]


def demo(
    what: Annotated[Literal["run", "swarm"], typer.Argument(metavar="[run|swarm]")] = "run",
    engine: Engine = "podman",
    base: Base = None,
    as_json: Json = False,
) -> None:
    """See it all work, with no key and no account."""
    from appliance.cli.demo import swarm, tour

    run = swarm.run if what == "swarm" else tour.run
    run(["--engine", engine, *(["--base", base] if base else [])], as_json)


def start(
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it is ready.")] = False,
    engine: Engine = "podman",
    base: Base = None,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", envvar=["https_proxy", "HTTPS_PROXY"], help="An upstream HTTP proxy.")
    ] = None,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="Certificates to trust beside the system's.")] = None,
    index: Annotated[
        str | None, typer.Option(metavar="URL", help="The package index, if not the one pip uses here.")
    ] = None,
    socket: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also listen here, for the accounts that the host policy lists.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start the supervisor."""
    home = Home()

    def announce(pid: int) -> None:
        output.report(as_json, {"pid": pid, "home": str(home.root)}, f"The appliance is running in {home.root}.")

    if detach:
        announce(start_detached(home, [word for word in sys.argv[2:] if word not in ("--detach", "-d")]))
        return

    from yarl import URL

    from appliance.api import server
    from appliance.network import Network
    from appliance.supervisor import Settings
    from sandbox.errors import SandboxError

    exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    address = URL(proxy) if proxy else None
    settings = Settings(engine, base, index, Network(address, exempt, ca and ca.resolve()))
    shared = socket and socket.absolute()
    os.chdir("/")
    try:
        server.serve(home, settings, lambda: announce(os.getpid()), shared=shared)
    except SandboxError as error:
        raise Failure(str(error)) from None


def stop(as_json: Json = False) -> None:
    """Stop the supervisor. Unfinished work resumes when it starts again."""
    was_running = stop_supervisor(Home())
    output.report(as_json, {"stopped": was_running}, "Stopped." if was_running else "No supervisor was running.")


def status(as_json: Json = False) -> None:
    """Say whether the supervisor is running, and what it is doing."""
    client = Client()
    try:
        found = client.ask("GET", "status")
    except NotRunning as absent:
        output.report(as_json, {"running": False, "home": str(client.home.root)}, str(absent))
        raise typer.Exit(1) from None
    if as_json:
        output.emit(found)
        return
    halted = ", ".join(found["halted"]).replace("*", "everything")
    output.fields(found | {"runs": None, "work": None if found["work"] else "none", "halted": halted, "queue": None})
    if found["work"]:
        output.say()
        rows = (each | {"state": output.state(each), "started": each["started"][:19]} for each in found["work"])
        output.table(rows, ("id", "state", "started", "title"), width=70)
    waiting.show(found["queue"])


def doctor(policy: PolicyName = None, engine: Engine = "podman", as_json: Json = False) -> None:
    """Check this host, and try each promise about isolation in real sandboxes."""
    from appliance.cli import checkup

    if not checkup.run(policy_choice(policy), engine, as_json):
        raise typer.Exit(1)


def halt(name: HaltId = None, as_json: Json = False) -> None:
    """Kill sandboxes and cut their doors now, until `release`. Volumes are kept."""
    done = Client().ask("POST", "halt", body={"id": name})
    undo = f"appliance release {done['halted']}".removesuffix(" *")
    output.report(
        as_json, done, f"Halted {name or 'everything'}: {done['killed']} sandboxes killed. `{undo}` lifts this."
    )


def release(name: HaltId = None, as_json: Json = False) -> None:
    """Lift a halt. The work that it cut short starts again."""
    done = Client().ask("POST", "release", body={"id": name})
    others = f" Still halted: {', '.join(done['halted']).replace('*', 'everything')}." if done["halted"] else ""
    output.report(as_json, done, f"Released {name or 'everything'}.{others}")


def build(
    name: str,
    base: Base = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Build it again, with today's security updates.")] = False,
    as_json: Json = False,
) -> None:
    """Build an image from its recipe, or give a name to one of yours."""
    done = Client().job("PUT", "images", name, body={"base": base, "rebuild": rebuild})
    output.report(as_json, done, f"{name} is {done['id']}")


def list_(as_json: Json = False) -> None:
    """List images. One with no id is built when it is first needed."""
    images = Client().ask("GET", "images")
    if as_json:
        output.emit(images)
    else:
        output.table(images, ("name", "id", "about"))


COMMANDS: list[Command] = [demo, start, stop, status, doctor, halt, release]
GROUPS: Groups = {"image": ("Images for sandboxes.", [build, list_])}
