"""What we are compared with. Each runs outside any sandbox, on loopback, with a home and an environment of its own."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Peers:
    coral: Path | None
    litellm: bool


@contextmanager
def running(argv: list, folder: Path, env: dict[str, str]) -> Iterator[subprocess.Popen]:
    """A program that is killed with all its descendants. What it prints goes to `log` in `folder`."""
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        family = [] if process.poll() is not None else psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        for child in family:
            with suppress(psutil.NoSuchProcess):
                child.kill()


def is_alive(process: subprocess.Popen, folder: Path) -> bool:
    assert process.poll() is None, f"{process.args[0]} has ended:\n{(folder / 'log').read_text()[-2000:]}"
    return True
