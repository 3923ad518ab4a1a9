"""What crosses between the supervisor and a worker.

A job goes out as a pickle. An answer is only ever data: a heading, some JSON, and the bytes that the JSON refers to.
"""

import dataclasses
import json
import os
import pickle
import struct
import traceback
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from pathlib import PurePath
from typing import Any, get_args, get_type_hints

from pydantic import BaseModel, TypeAdapter

from appliance.errors import BadInput, Failure, NotFound

HEADING = struct.Struct("!B16sQQ")
"""The kind of answer, its marker, the size of its JSON and the size of its bytes."""
MAX_JSON = 16 << 20
MAX_BYTES = 128 << 20
MAX_MESSAGE = 100_000


class Kind(IntEnum):
    VALUE = 0
    END = 1
    """The end of a stream."""
    ERROR = 2


class TooCostly(BadInput):
    """A job passed its limit of time, memory or nesting, or its worker died."""


class WorkerError(Exception):
    """A fault of ours in a worker. The message has its traceback."""


FAILURES: dict[str, type[Exception]] = {kind.__name__: kind for kind in (TooCostly, NotFound, BadInput, Failure)}


class _Pieces(list[bytes]):
    write = list.append


def pickled(message: object) -> list[bytes]:
    """Pickle a message in pieces, so that a large body among the arguments is not copied."""
    pieces = _Pieces()
    pickle.dump(message, pieces, pickle.HIGHEST_PROTOCOL)
    return pieces


def encode(kind: Kind, value: Any) -> list[bytes]:
    """Encode an answer.

    What JSON cannot hold is written under a random key, the marker, which no input can have guessed.
    """
    marker = os.urandom(16)
    key = marker.hex()
    attached: list[bytes] = []
    size = 0

    def as_pairs(item: Any) -> Any:
        if isinstance(item, dict) and isinstance(next(iter(item), None), tuple):
            return {key: list(item.items())}
        return item

    def plain(item: Any) -> Any:
        nonlocal size
        if isinstance(item, bytes | bytearray):
            attached.append(bytes(item))
            size += len(item)
            return {key: size - len(item), "end": size}
        if isinstance(item, BaseModel):
            return item.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if dataclasses.is_dataclass(item):
            return {field.name: as_pairs(getattr(item, field.name)) for field in dataclasses.fields(item)}
        if isinstance(item, set | frozenset):
            return list(item)
        if isinstance(item, PurePath):
            return str(item)
        raise TypeError(f"a worker cannot return a {type(item).__name__}")

    text = json.dumps(value, default=plain, separators=(",", ":")).encode()
    if len(text) > MAX_JSON or size > MAX_BYTES:
        raise TooCostly(f"the result is larger than {MAX_JSON >> 20} MiB of text or {MAX_BYTES >> 20} MiB of files")
    return [HEADING.pack(kind, marker, len(text), size), text, *attached]


def decode(marker: bytes, text: bytes, attached: bytes) -> Any:
    key = marker.hex()
    left = len(attached)

    def unmarked(item: dict[str, Any]) -> Any:
        nonlocal left
        if key not in item:
            return item
        if isinstance(item[key], list):
            return {tuple(name): value for name, value in item[key]}
        content = attached[item[key] : item["end"]]
        left -= len(content)
        if left < 0:
            raise ValueError("it refers to more bytes than it has")
        return content

    return json.loads(text, object_hook=unmarked if key.encode() in text else None)


@cache
def result_type(function: Callable[..., Any], is_stream: bool) -> TypeAdapter[Any]:
    annotation = get_type_hints(function, include_extras=True)["return"]
    return TypeAdapter(get_args(annotation)[0] if is_stream else annotation)


@dataclasses.dataclass(frozen=True)
class Error:
    kind: str
    message: str
    errno: int | None = None
    filename: str | None = None

    @classmethod
    def of(cls, error: Exception) -> "Error":
        for name, kind in FAILURES.items():
            if isinstance(error, kind):
                return cls(name, str(error))
        match error:
            case MemoryError():
                return cls("TooCostly", "it takes more memory than is allowed")
            case RecursionError():
                return cls("TooCostly", "it is nested too deeply")
            case OSError():
                filename = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes | PurePath) else None
                return cls("OSError", error.strerror or str(error), error.errno, filename)
            case UnicodeEncodeError():
                return cls("BadInput", "it holds text that is not valid Unicode")
            case ValueError() if "embedded null" in str(error):
                return cls("BadInput", "a name or path holds a NUL character")
        return cls("WorkerError", "".join(traceback.format_exception(error)))

    def exception(self) -> Exception:
        message = self.message[:MAX_MESSAGE].encode(errors="backslashreplace").decode()
        if self.kind == "OSError":
            return OSError(self.errno, message, self.filename) if self.errno else OSError(message)
        return FAILURES.get(self.kind, WorkerError)(message)


ERROR = TypeAdapter(Error)
