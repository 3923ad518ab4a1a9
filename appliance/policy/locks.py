"""Turns a lock file into the packages that it pins."""

import re
import tomllib
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from appliance import documents

MAX_BYTES = 16 << 20
SHA256 = re.compile(r"\b[0-9a-f]{64}\b")


def read(path: Path) -> list[dict[str, Any]]:
    """Return the pins in a requirements file, `pylock.toml`, `uv.lock` and `poetry.lock`.

    Raises: OSError, ValueError.
    """
    text = documents.read_bytes(path, MAX_BYTES).decode("utf-8-sig").replace("\r\n", "\n")
    if path.suffix == ".toml" or path.name in ("uv.lock", "poetry.lock"):
        try:
            lock = tomllib.loads(text)
            return [
                {"name": entry["name"], "version": entry.get("version"), "hashes": hashes}
                for entry in lock.get("package", lock.get("packages", []))
                if (hashes := SHA256.findall(str(entry)))  # the project itself and its local parts have none
            ]
        except (KeyError, TypeError, RecursionError):
            raise ValueError("expected a list of packages, each with a name") from None
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in re.sub(r"\\[^\S\n]*\n", " ", text).splitlines())
    return [_pin(line) for line in lines if line and not line.startswith("--")]


def _pin(line: str) -> dict[str, Any]:
    text = re.split(r"\s--", line)[0]
    pins = [spec.version for spec in Requirement(text).specifier if spec.operator == "=="]
    if not pins:
        raise ValueError(f"{text.strip()!r} is not pinned with ==")
    return {"name": Requirement(text).name, "version": pins[0], "hashes": SHA256.findall(line)}
