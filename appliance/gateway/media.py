"""How many tokens an image or a document may come to. Only headers are read; no image is decoded."""

import binascii
import re
import struct
import zlib
from contextlib import suppress

HEADER_BYTES = 256 << 10
MAX_JPEG_SEGMENTS = 256
JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

CLAUDE_IMAGE = 4800
"""Claude scales an image down until it has at most 4,784 patches."""
GPT_4O_MINI_IMAGE = 48_200
"""Eight tiles, which this one model counts at 5,667 tokens each."""
LARGEST_IMAGE = 40_000
TILED_IMAGE = 2300
"""Models that cut an image into tiles, or count a flat amount, may charge this much for a small one."""

PAGE_TOKENS = 6000
"""An allowance for a page's text and its picture."""
PDF_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
PDF_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,400}?stream\r?\n", re.DOTALL)
MAX_OBJECT_STREAMS = 1000
MAX_INFLATED = 20
"""Times the document's own size."""


def image_tokens(encoded: str, model: str) -> int:
    """Return the most tokens for a base64 image. An unknown format is counted as any file."""
    with suppress(ValueError, struct.error, IndexError):
        if size := _dimensions(_decode(encoded[:64]), encoded):
            return _tokens_for(size[0], size[1], model)
    return max(file_tokens(encoded), largest_image(model))


def file_tokens(encoded: str) -> int:
    """Return the most tokens for a base64 file: an allowance for each page of a PDF, or else one for each byte."""
    with suppress(ValueError):
        if _decode(encoded[:64]).startswith(b"%PDF") and (pages := _pages(_decode(encoded))):
            return pages * PAGE_TOKENS
    return len(encoded)


def largest_image(model: str) -> int:
    return _tokens_for(1 << 16, 1 << 16, model)


def _tokens_for(width: int, height: int, model: str) -> int:
    def patches(side: int) -> int:
        return -(-width // side) * -(-height // side)

    if "claude" in model:
        return min(patches(27) + 16, CLAUDE_IMAGE)  # 28 pixels a side, or one token for 750 in older models
    if "gpt-4o-mini" in model:
        return GPT_4O_MINI_IMAGE
    small_models = min(patches(32), 1536) * 5 // 2
    return min(max(TILED_IMAGE, small_models, patches(28)), LARGEST_IMAGE)


def _decode(encoded: str) -> bytes:
    return binascii.a2b_base64(encoded + "==")


def _dimensions(start: bytes, encoded: str) -> tuple[int, ...] | None:
    if start.startswith(b"\x89PNG") and start[12:16] == b"IHDR":
        return struct.unpack_from(">II", start, 16)
    if start.startswith(b"GIF8"):
        return struct.unpack_from("<HH", start, 6)
    if start.startswith(b"\xff\xd8"):
        return _jpeg_dimensions(_decode(encoded[:HEADER_BYTES]))
    if start[8:16] == b"WEBPVP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", start, 26))
    if start[8:16] == b"WEBPVP8L":
        (bits,) = struct.unpack_from("<I", start, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if start[8:16] == b"WEBPVP8X":
        return tuple(int.from_bytes(start[at : at + 3], "little") + 1 for at in (24, 27))
    return None


def _jpeg_dimensions(data: bytes) -> tuple[int, ...] | None:
    at = 2
    for _ in range(MAX_JPEG_SEGMENTS):
        if data[at] != 0xFF or not 0xC0 <= data[at + 1] < 0xFF or 0xD0 <= data[at + 1] <= 0xDA:
            break
        if data[at + 1] in JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return (width, height) if height else None
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    return None


def _pages(document: bytes) -> int:
    """Count a PDF's pages, including those in compressed object streams. Return 0 if that cannot be done."""
    pages = len(PDF_PAGE.findall(document))
    room = MAX_INFLATED * len(document)
    for number, stream in enumerate(PDF_OBJECT_STREAM.finditer(document)):
        if number == MAX_OBJECT_STREAMS or room <= 0:
            return 0
        try:
            objects = zlib.decompressobj().decompress(memoryview(document)[stream.end() :][:HEADER_BYTES], room)
        except zlib.error:
            return 0
        pages += len(PDF_PAGE.findall(objects))
        room -= len(objects)
    return pages
