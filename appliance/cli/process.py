"""Starts and stops a supervisor's process."""

import os
import sys

from appliance.cli.client import Client, NotRunning
from appliance.errors import BadInput, Failure
from appliance.home import Home


def start_detached(home: Home, options: list[str], *, ends_with_parent: bool = False) -> int:
    """Start a supervisor in the background, and return its pid once it is ready."""
    import subprocess

    home.create()
    with home.log.open("a+b") as log:
        known = log.tell()
        argv = [sys.executable, "-P", "-m", "appliance.cli", "start"]
        if ends_with_parent:
            argv = ["setpriv", "--pdeathsig", "TERM", *argv]
        env = os.environ | {"APPLIANCE_HOME": str(home.root)}
        process = subprocess.Popen(
            argv + options,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        assert process.stdout
        with process.stdout:
            if process.stdout.readline():
                return process.pid
        failure = BadInput if process.wait() == 2 else Failure
        log.seek(known)
        raise failure(log.read().decode(errors="replace").strip().removeprefix("appliance: "))


def stop_supervisor(home: Home) -> bool:
    from appliance import lock

    try:
        Client(home).ask("POST", "stop")
    except NotRunning:
        return False
    if not home.is_shared:  # another account cannot open the lock
        lock.wait_until_free(home)
    return True
