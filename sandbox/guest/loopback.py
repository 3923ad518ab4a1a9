"""Keeps a proxy request for one of the sandbox's own addresses inside it, if a server listens there.

`no_proxy` cannot name them all. Python's urllib and Node know no ranges, and match `[::1]` only with its brackets,
while httpx refuses to start if `no_proxy` has a bracket in it. 127.0.0.1 is left to `no_proxy`, as a policy
may grant it to mean the host.
"""

from __future__ import annotations

import re
import socket

HEAD_BYTES = 1 << 16
OWN_HOST = rb"(?P<host>\[::1?\]|(?!127\.0\.0\.1\b)127(?:\.\d{1,3}){3})"
TUNNEL = rb"CONNECT " + OWN_HOST + rb":(?P<port>\d{1,5}) "
PLAIN = (
    rb"(?P<method>[A-Z]+) http://" + OWN_HOST + rb"(?::(?P<port>\d{1,5}))?(?P<path>[/?]\S*)? (?P<version>HTTP/1\.\d)"
)


def divert(client: socket.socket) -> tuple[socket.socket, bytes, bytes] | None:
    """Take the head of such a request from `client`, which has something to read. Any other is left as it is.

    Returns a connection to the server, what to send to it first, and what to send to the client first.
    """
    target = client.recv(64, socket.MSG_PEEK).partition(b" ")[2]
    if not target.removeprefix(b"http://").startswith((b"[::", b"127.")):
        return None
    head, end, _ = client.recv(HEAD_BYTES, socket.MSG_PEEK).partition(b"\r\n\r\n")
    request = re.match(TUNNEL, head) or re.match(PLAIN, head)
    if not request or not end:
        return None
    try:
        server = socket.create_connection((request["host"].strip(b"[]").decode(), int(request["port"] or 80)), 1)
    except (OSError, OverflowError):
        return None
    client.recv(len(head + end))
    if head.startswith(b"CONNECT "):
        return server, b"", b"HTTP/1.1 200 OK\r\n\r\n"
    return server, _for_the_server(request, head), b""


def _for_the_server(request: re.Match[bytes], head: bytes) -> bytes:
    """Rewrite a proxy request for the server, asking it to close: the client's next request may be for anywhere."""
    path = b"/" + (request["path"] or b"").removeprefix(b"/")
    headers = [line for line in head.split(b"\r\n")[1:] if not line.lower().startswith((b"connection:", b"proxy-"))]
    first = b" ".join((request["method"], path, request["version"]))
    return b"\r\n".join((first, *headers, b"Connection: close", b"", b""))
