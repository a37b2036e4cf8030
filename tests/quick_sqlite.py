"""Import this so that the process's SQLite connections do not depend on the speed of the disk.

They skip `fsync`, since only a process is ever lost. And a writer waits for its turn for a minute,
because SQLite's lock has no queue and its usual five seconds can pass on a busy machine.
"""

import sqlite3
from contextlib import suppress


def _connect(*args, connect=sqlite3.connect, **kwargs):
    connection = connect(*args, **{**kwargs, "timeout": 60})
    with suppress(sqlite3.DatabaseError):  # a damaged file is for the first real query to report
        connection.execute("PRAGMA synchronous = OFF")
    return connection


sqlite3.connect = _connect
