"""Shared notes and skills. Each file is filed under the door that it came through, so its author is certain."""

import asyncio
from base64 import b64decode, b64encode
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from appliance.caller import Caller
from appliance.errors import BadInput, NotFound
from appliance.ledger.reader import Row
from appliance.repos import rules
from appliance.repos.store import Store
from appliance.runs.view import View
from graders import archive

Kind = Literal["notes", "skills"]
MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES = 256 << 10, 1000, 16 << 20
MAX_RESULTS = 200

LATEST = """SELECT agent, kind, path, blob, size, time, max(seq) AS seq FROM shared
    WHERE run = ? AND island = ? GROUP BY kind, agent, path HAVING blob IS NOT NULL"""


class Publication(BaseModel):
    island: int
    files: dict[str, str | None]
    """By `notes/PATH` or `skills/PATH`: the content in base64, or None to withdraw it."""


def _is_usable(name: str) -> bool:
    kind, *parts = name.split("/")
    if kind not in ("notes", "skills") or not parts or len(name) > 300 or not name.isprintable():
        return False
    return not any(rules.objection(part.encode(), archive.FILE) for part in parts)


class Knowledge:
    def __init__(self, view: View, store: Store) -> None:
        self._view, self._store = view, store

    def _may_read(self, kind: Kind, author: str) -> bool:
        return author == self._view.agent or bool(getattr(self._view.plan.task.config.sharing, kind))

    def _latest(self) -> list[Row]:
        rows = self._view.ledger.rows(LATEST, self._view.plan.id, self._view.island)
        return [row for row in rows if self._may_read(row["kind"], row["agent"])]

    def own(self) -> dict[str, Row]:
        return {f"{row['kind']}/{row['path']}": row for row in self._latest() if row["agent"] == self._view.agent}

    async def publish(self, caller: Caller, publication: Publication) -> None:
        try:
            contents = {name: text if text is None else b64decode(text) for name, text in publication.files.items()}
        except ValueError:
            raise BadInput("a file is not in base64") from None
        sizes = {name: row["size"] for name, row in self.own().items()}
        for name, content in contents.items():
            if not _is_usable(name):
                raise BadInput(f"{name[:300]!a} is not a usable name for a note or a skill's file")
            if len(content or b"") > MAX_FILE_BYTES:
                raise BadInput(f"{name} is larger than {MAX_FILE_BYTES >> 10} KiB")
            if content is None:
                sizes.pop(name, None)
            else:
                sizes[name] = len(content)
        if max(len(sizes), len(contents) // 2) > MAX_FILES or sum(sizes.values()) > MAX_TOTAL_BYTES:
            raise BadInput(f"an agent shares at most {MAX_FILES} files and {MAX_TOTAL_BYTES >> 20} MiB")

        def keep() -> list[Row]:
            return [
                dict(zip(("kind", "path"), name.split("/", 1), strict=True))
                | {"blob": None if content is None else self._store.put(content), "size": len(content or b"")}
                for name, content in contents.items()
            ]

        if caller.count_requests(len(contents)):
            files = await asyncio.to_thread(keep)
            if publication.island != self._view.island:
                raise BadInput("you have just moved to another island; try again")
            await caller.record(
                "shared.published", {"agent": self._view.agent, "island": publication.island, "files": files}
            )

    async def listing(self, kind: Kind, search: str | None) -> list[Row]:
        """Newest first. Each has the first line of its text, or the first that holds `search`."""
        rows = sorted((row for row in self._latest() if row["kind"] == kind), key=lambda row: -row["seq"])
        needle = (search or "").lower()

        def describe() -> list[Row]:
            found = []
            for row in rows:
                lines = [line.strip() for line in self._store.get(row["blob"]).decode(errors="replace").splitlines()]
                descriptions = [line for line in lines if line.startswith("description:")]
                telling = descriptions + [line for line in lines if line.strip("-")]
                hit = next((line for line in telling if needle in line.lower()), None)
                if hit is not None or needle in row["path"].lower():
                    found.append(
                        {"name": f"{row['agent']}/{row['path']}", "time": row["time"], "line": (hit or "")[:200]}
                    )
                if len(found) == MAX_RESULTS:
                    break
            return found

        return await asyncio.to_thread(describe)

    def history(self, kind: Kind, name: str | None) -> list[Row]:
        query = """SELECT agent, agent || '/' || path AS name, seq AS version, time, blob, size FROM shared
            WHERE run = ?1 AND island = ?2 AND kind = ?3 AND (?4 IS NULL OR name = ?4) ORDER BY seq DESC"""
        rows = self._view.ledger.rows(query, self._view.plan.id, self._view.island, kind, name)
        return [row for row in rows if self._may_read(kind, row["agent"])]

    def read(self, kind: Kind, name: str, version: int | None) -> dict[str, str]:
        """One file, or everything below a folder, by name and in base64."""
        if version is None:
            named = {f"{row['agent']}/{row['path']}": row for row in self._latest() if row["kind"] == kind}
            blobs = {key: row["blob"] for key, row in named.items() if name and PurePosixPath(key).is_relative_to(name)}
            blobs = blobs if len({key.partition("/")[0] for key in blobs}) == 1 else {}
        else:
            blobs = {
                row["name"]: row["blob"]
                for row in self.history(kind, name)
                if row["version"] == version and row["blob"]
            }
        if not blobs:
            raise NotFound(f"there is nothing at {name[:300]}; `coral {kind}` lists what there is")
        return {key: b64encode(self._store.get(blob)).decode() for key, blob in blobs.items()}
