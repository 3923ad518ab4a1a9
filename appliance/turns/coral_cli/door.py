"""Requests to the agent API. HTTP/1.0 by hand, because importing `http.client` would double the time of a command."""

from __future__ import annotations

import _socket
import json
from collections.abc import Iterable
from typing import Any

ADDRESS = "/run/sandbox/door"


class Refused(Exception):
    pass


def _quote(value: object) -> str:
    return "".join(f"%{byte:02x}" for byte in str(value).encode(errors="replace"))


def fetch(method: str, path: str, body: Iterable[bytes] = (), **query: object) -> bytes:
    parts = list(body)
    target = f"/coral/{path}?" + "&".join(
        f"{name}={_quote(value)}" for name, value in query.items() if value is not None
    )
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(ADDRESS)
        connection.sendall(f"{method} {target} HTTP/1.0\r\nContent-Length: {sum(map(len, parts))}\r\n\r\n".encode())
        for part in parts:
            connection.sendall(part)
        answer = b"".join(iter(lambda: connection.recv(1 << 20), b""))
    except OSError as error:
        raise Refused(f"the appliance did not answer: {error.strerror}") from None
    finally:
        connection.close()
    head, _, content = answer.partition(b"\r\n\r\n")
    if head.split()[1:2] == [b"200"]:
        return content
    raise Refused(json.loads(content)["error"] if content.startswith(b"{") else "the appliance did not answer")


def ask(method: str, path: str, body: Iterable[bytes] = (), **query: object) -> Any:
    return json.loads(fetch(method, path, body, **query))
