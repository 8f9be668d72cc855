"""What both SQLite files share: their journal mode, and clearing what was deleted out of their bytes."""

import contextlib
import logging
import sqlite3
import time
from pathlib import Path

_ATTEMPTS = 200
_WAIT_SECONDS = 10

log = logging.getLogger(__name__)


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


def scrub(path: Path, most_bytes: int | None) -> None:
    """Raises sqlite3.Error. Run it in a thread.

    `secure_delete` misses pages freed before it was on, and the copies that splitting a page leaves behind.
    Only VACUUM clears those, and writers wait for it, so a file with more than `most_bytes` of data is spared.
    """
    with contextlib.closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as db:
        used = "SELECT (page_count - freelist_count) * page_size"
        (size,) = db.execute(
            f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        if most_bytes is None or size <= most_bytes:
            db.execute("VACUUM")
        else:
            log.warning(
                "%s is too large to rewrite while it is in use, so its unused space may hold traces of what was "
                "erased. Run `runguard erase traces` at a quiet time.",
                path.name,
            )
        deadline = time.monotonic() + _WAIT_SECONDS
        # Another connection's checkpoint makes this one give up without waiting.
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("another program keeps its write-ahead log in use")
            time.sleep(0.01)
