"""Reads the server name from the start of a TLS connection, with OpenSSL's own parser."""

import asyncio
import ssl
from contextlib import suppress

MAX_HELLO = 64 << 10
RECORD_TYPES = range(0x14, 0x19)


async def read_hello(reader: asyncio.StreamReader, start: bytes) -> tuple[bytes, str | None]:
    """Return all that was read, and the name. Raises: ValueError, if it is no ClientHello."""
    names: list[str | None] = []

    def note(_connection: object, name: str | None, _context: object) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = note
    incoming = ssl.MemoryBIO()
    server = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    seen = bytearray()
    chunk = start
    while chunk and len(seen) < MAX_HELLO:
        seen += chunk
        incoming.write(chunk)
        with suppress(ssl.SSLError):
            try:
                server.do_handshake()
            except ssl.SSLWantReadError:
                chunk = await reader.read(MAX_HELLO)
                continue
        break
    if not names:
        raise ValueError("it does not begin with a TLS 1.2 or 1.3 ClientHello")
    return bytes(seen), names[0]
