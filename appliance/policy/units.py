"""Sizes and durations as people write them."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

BINARY = {"TiB": 1 << 40, "GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1}
SIZES = {name[:length].lower(): size for name, size in BINARY.items() for length in (1, 2, 3)}
SIZES |= {"": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
SPELLINGS = {"days?": "d", "hours?|hrs?": "h", "minutes?|mins?": "m", "seconds?|secs?": "s"}
NUMBER = r"\d{1,18}(?:\.\d{1,9})?"


def parse_size(value: object) -> int:
    """Parse a size into bytes. As in Docker, `2g` is 2 GiB. `2GB` is decimal, and a bare number is bytes."""
    match = re.fullmatch(rf"({NUMBER})\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in SIZES:
        raise ValueError(f"{value!r} is not a size; write it like 512MiB, 2g or 1.5GB")
    return int(Decimal(match[1]) * SIZES[match[2]])


def format_size(size: int) -> str:
    return next(f"{size // unit}{name}" for name, unit in BINARY.items() if size % unit == 0)


def parse_duration(value: object) -> int:
    """Parse a duration into seconds. A bare number is seconds."""
    text = "".join(str(value).lower().split())
    for spelling, letter in SPELLINGS.items():
        text = re.sub(spelling, letter, text)
    if re.fullmatch(NUMBER, text):
        text += "s"
    if not re.fullmatch(rf"(?:{NUMBER}[dhms])+", text):
        raise ValueError(f"{value!r} is not a duration; write it like 90s, 10m, 1h30m or 30d")
    seconds = sum(Decimal(number) * SECONDS[unit] for number, unit in re.findall(rf"({NUMBER})([dhms])", text))
    if seconds % 1 or not 1 <= seconds <= 100 * 365 * SECONDS["d"]:
        raise ValueError(f"{value!r} is not a whole number of seconds between 1s and 100 years")
    return int(seconds)


def format_duration(seconds: int) -> str:
    return next(f"{seconds // unit}{name}" for name, unit in SECONDS.items() if seconds % unit == 0)


def at_least(minimum: str) -> BeforeValidator:
    def parse(value: object) -> int:
        size = parse_size(value)
        if not parse_size(minimum) <= size <= 1 << 50:
            raise ValueError(f"{value!r} is {size} bytes; write a size with a unit, from {minimum} to 1024TiB")
        return size

    return BeforeValidator(parse)


def _schema(*examples: str) -> WithJsonSchema:
    return WithJsonSchema({"type": ["string", "integer"], "examples": list(examples)})


Size = Annotated[int, PlainSerializer(format_size, when_used="json"), _schema("512MiB", "2g")]
Duration = Annotated[
    int, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json"), _schema("90s", "2h")
]
