"""The journal mode that both SQLite files use."""

import sqlite3
import time

_ATTEMPTS = 200


def use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Commits then survive a crash of the process, and readers never wait for writers."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When processes start together, this one statement ignores the busy timeout.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or attempt == _ATTEMPTS:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")  # so that what is erased is overwritten
