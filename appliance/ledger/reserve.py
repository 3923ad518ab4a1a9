"""Disk space held back, so that work in progress can still be recorded when the disk fills."""

import os
from pathlib import Path

from sandbox.space import HOST_RESERVE

RESERVE_BYTES = 32 << 20
STEP_BYTES = 1 << 20


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = path.stat().st_size if path.exists() else 0

    def free_bytes(self) -> int:
        space = os.statvfs(self._path.parent)
        return space.f_bavail * space.f_frsize

    def has_room(self) -> bool:
        """Return whether new work may begin. If so, the reserve is whole again."""
        if self.free_bytes() < HOST_RESERVE + RESERVE_BYTES - self._held:
            return False
        if self._held < RESERVE_BYTES:
            try:
                with self._path.open("ab") as file:
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
            except OSError:
                return False
            self._held = RESERVE_BYTES
        return True

    def spend(self) -> bool:
        """Free one step of the reserve, as whatever filled the disk may take it. Return False once none is left."""
        if not self._held or not self._path.exists():
            return False
        self._held = max(0, self._held - STEP_BYTES)
        os.truncate(self._path, self._held)
        return True
