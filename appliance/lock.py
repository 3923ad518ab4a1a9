"""One supervisor to a home. The kernel holds the lock, so a crash cannot leave it stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from appliance.errors import Failure
from appliance.home import Home


@contextmanager
def hold(home: Home) -> Iterator[None]:
    with home.lock.open("a+") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, no child can inherit it
        except OSError:
            file.seek(0)
            raise Failure(f"a supervisor is already running in {home.root} (process {file.read()})") from None
        file.truncate(0)
        print(os.getpid(), end="", file=file, flush=True)
        yield


def wait_until_free(home: Home) -> None:
    with home.lock.open() as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
