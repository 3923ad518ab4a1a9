"""What the pool's tests run in workers."""

import gc
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from appliance.errors import NotFound


@dataclass(frozen=True)
class Parcel:
    path: Path
    parts: dict[str, tuple[int, bytes]]
    anything: Any


def echo(parcel) -> Parcel:
    return parcel


def pid() -> int:
    return os.getpid()


def environment() -> dict[str, str]:
    return dict(os.environ)


def read(path) -> bytes:
    return Path(path).read_bytes()


def write(path) -> None:
    Path(path).write_text("written")


def spin(marker=None) -> None:
    if marker:
        marker.write_text(f"{os.getpid()}\n")
    while True:
        pass


def sleep() -> None:
    time.sleep(100)


def allocate(size) -> int:
    return len(bytearray(size))


def missing() -> None:
    raise NotFound("there is no such thing")


def lie() -> int:
    return "text"


def forge(answer) -> int:
    """Answers with these bytes, as a worker that its input had taken over might."""
    [channel] = [each for each in gc.get_objects() if isinstance(each, socket.socket) and each.fileno() > 0]
    channel.sendall(answer)
    return 0


def count(last) -> Iterator[tuple[int, int]]:
    for number in range(last):
        yield number, os.getpid()
    raise NotFound("that was all")
