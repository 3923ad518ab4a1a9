"""The JSON that people and agents write for a swarm: a Snapshot's manifest, or a proposal."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from appliance import documents
from appliance.documents import Document
from appliance.errors import BadInput


def read(path: Path) -> Document:
    if not path.is_file():
        raise BadInput(f"there is no file {path}")
    return parse(documents.read_bytes(path, documents.MAX_BYTES), str(path))


def parse(source: bytes, name: str) -> Document:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise BadInput(f"{name}: the key {repeated[0]!r} is repeated")
        return dict(pairs)

    if len(source) > documents.MAX_BYTES:
        raise BadInput(f"{name}: larger than the limit of {documents.MAX_BYTES >> 10} KiB")
    try:
        data = json.loads(source, object_pairs_hook=once_each)
        documents.check_json(data, name)
        json.dumps(data, allow_nan=False, ensure_ascii=False).encode()  # it has no NaN and no half of a character
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name}: not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise BadInput(f"{name}: expected an object, in braces")
    return Document(data, {(): name})
