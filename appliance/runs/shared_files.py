"""Shared notes and skills. Each file is filed under the door that it came through, so its author is certain."""

from pathlib import Path, PurePosixPath
from typing import Literal

from appliance import workers
from appliance.caller import Caller
from appliance.errors import BadInput, NotFound
from appliance.ledger.reader import Row
from appliance.repos.store import Store
from appliance.runs import notes
from appliance.runs.events import SharedPublished
from appliance.runs.view import View

Kind = Literal["notes", "skills"]

LATEST = """SELECT agent, kind, path, blob, size, time, max(seq) AS seq FROM shared
    WHERE run = ? AND island = ? GROUP BY kind, agent, path HAVING blob IS NOT NULL"""


class SharedFiles:
    def __init__(self, view: View, store: Store) -> None:
        self._view = view
        self._store = store

    def _may_read(self, kind: Kind, author: str) -> bool:
        return author == self._view.agent or bool(getattr(self._view.plan.task.config.sharing, kind))

    def _latest(self) -> list[Row]:
        rows = self._view.ledger.rows(LATEST, self._view.plan.id, self._view.island)
        return [row for row in rows if self._may_read(row["kind"], row["agent"])]

    def own(self) -> dict[str, Row]:
        return {f"{row['kind']}/{row['path']}": row for row in self._latest() if row["agent"] == self._view.agent}

    async def publish(self, caller: Caller, body: Path) -> None:
        """Store and record the `notes.Publication` in the file `body`."""
        sizes = {name: row["size"] for name, row in self.own().items()}
        kept = await workers.run(notes.keep, self._store, body, sizes, caller.room_on_disk)
        caller.charge_disk(kept.added)
        if not caller.count_requests(len(kept.files)):
            return
        if kept.island != self._view.island:
            raise BadInput("you have just moved to another island; try again")
        await caller.record(SharedPublished(agent=self._view.agent, island=kept.island, files=kept.files))

    async def listing(self, kind: Kind, search: str | None) -> list[Row]:
        """List files, newest first. Each has the first line of its text, or the first that holds `search`."""
        rows = sorted((row for row in self._latest() if row["kind"] == kind), key=lambda row: -row["seq"])
        files = [(row["path"], row["blob"]) for row in rows]
        lines = await workers.run(notes.search, self._store, files, search or "") if files else {}
        return [
            {"name": f"{row['agent']}/{row['path']}", "time": row["time"], "line": lines[position]}
            for position, row in enumerate(rows)
            if position in lines
        ]

    def history(self, kind: Kind, name: str | None) -> list[Row]:
        query = """SELECT agent, agent || '/' || path AS name, seq AS version, time, blob, size FROM shared
            WHERE run = ?1 AND island = ?2 AND kind = ?3 AND (?4 IS NULL OR name = ?4) ORDER BY seq DESC"""
        rows = self._view.ledger.rows(query, self._view.plan.id, self._view.island, kind, name)
        return [row for row in rows if self._may_read(kind, row["agent"])]

    def find(self, kind: Kind, name: str, version: int | None) -> dict[str, str]:
        """Return the blob of one file, or of everything below a folder, by name."""
        if version is None:
            named = {f"{row['agent']}/{row['path']}": row for row in self._latest() if row["kind"] == kind}
            blobs = {key: row["blob"] for key, row in named.items() if name and PurePosixPath(key).is_relative_to(name)}
            if len({key.partition("/")[0] for key in blobs}) != 1:
                blobs = {}
        else:
            blobs = {
                row["name"]: row["blob"]
                for row in self.history(kind, name)
                if row["version"] == version and row["blob"]
            }
        if not blobs:
            raise NotFound(f"there is nothing at {name[:300]}; `coral {kind}` lists what there is")
        return blobs
