import base64
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.gateway import media

SIDES = (1280 - 1).to_bytes(3, "little") + (800 - 1).to_bytes(3, "little")
SCREENSHOTS = {
    "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1280, 800),
    "gif": b"GIF89a" + struct.pack("<HH", 1280, 800),
    "jpeg": b"\xff\xd8\xff\xe1\x10\x02" + bytes(4096) + b"\xff\xc2\0\x11\x08" + struct.pack(">HH", 800, 1280),
    "lossy webp": b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + struct.pack("<HH", 1280, 800),
    "lossless webp": b"RIFF\0\0\0\0WEBPVP8L\0\0\0\0\x2f" + struct.pack("<I", 1279 | 799 << 14),
    "extended webp": b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + SIDES,
}


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("kind", SCREENSHOTS)
def test_an_image_is_bounded_by_its_sides_and_not_its_bytes(kind):
    image = encoded(SCREENSHOTS[kind] + bytes(1_000_000))
    assert 1280 * 800 / 750 <= media.image_tokens(image, "claude-opus-5-6") < 1500
    assert 40 * 25 * 2.46 <= media.image_tokens(image, "gpt-6.3-astra") <= 2500


def test_a_small_file_may_be_a_large_image():
    image = encoded(SCREENSHOTS["png"][:16] + struct.pack(">II", 8000, 8000))
    assert media.image_tokens(image, "claude-opus-5-6") >= 4784
    assert media.image_tokens(encoded(b"not a format that we know"), "claude-opus-5-6") >= 4784


def test_a_file_that_only_starts_like_an_image_is_counted_by_the_byte():
    assert media.file_tokens(encoded(SCREENSHOTS["png"] + b"text" * 10_000)) > 40_000


def test_the_pages_of_a_pdf_are_counted_even_when_they_are_compressed():
    packed = b"<</Type/ObjStm/Filter/FlateDecode>>stream\n" + zlib.compress(b"<</Type /Page>>" * 30)
    document = b"%PDF-1.7 <</Type/Pages>> <</Type/Page/Parent 1 0 R>>" + packed
    assert media.file_tokens(encoded(document)) == 31 * media.PAGE_TOKENS


@given(st.sampled_from([*SCREENSHOTS.values(), b"%PDF/ObjStm stream\n"]), st.integers(0, 40), st.binary(), st.text())
def test_no_file_breaks_the_count(start, cut, rest, text):
    assert media.image_tokens(encoded(start[:cut] + rest) + text, "gpt-5") > 0
