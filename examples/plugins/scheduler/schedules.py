"""Every agent's schedules, in one SQLite file that the runtime and the command share."""

import sqlite3

TABLE = """CREATE TABLE IF NOT EXISTS schedules
    (agent TEXT, name TEXT, every TEXT, seconds INTEGER, note TEXT, due REAL, PRIMARY KEY (agent, name))"""


def connect(state):
    database = sqlite3.connect(f"{state}/schedules.db", isolation_level=None, timeout=30)
    database.row_factory = sqlite3.Row
    database.execute(TABLE)
    return database
