"""The ledger's waits for the disk, which a thread does.

A commit only writes to the write-ahead log. It is durable once that file is synced, as SQLite's own
`synchronous = FULL` would do in the committing thread.
"""

import os
import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from sandbox.guest.scheduling import prefer_short_waits

LOG_BYTES = 16 << 20
"""Past this size the log is copied into the database. That is inside the reserve, and too rare to set a p99."""


class Disk:
    def __init__(self, database: Path) -> None:
        self._thread = ThreadPoolExecutor(1, "ledger", prefer_short_waits)
        self._log = os.open(f"{database}-wal", os.O_RDONLY)
        self._database = sqlite3.connect(database, isolation_level=None, timeout=0, check_same_thread=False)
        self._copy_at = LOG_BYTES

    @property
    def is_log_long(self) -> bool:
        size = os.fstat(self._log).st_size
        if size <= LOG_BYTES:
            self._copy_at = LOG_BYTES
        return size > self._copy_at

    def sync(self) -> Future[None]:
        return self._thread.submit(os.fdatasync, self._log)

    def copy_log(self) -> Future[None]:
        """Copy the write-ahead log into the database. The next transaction to begin then starts the log again."""
        self._copy_at = os.fstat(self._log).st_size + LOG_BYTES  # in case a long read keeps it from starting again
        return self._thread.submit(self._copy_log_to_database)

    def _copy_log_to_database(self) -> None:
        self._database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()
        os.close(self._log)
