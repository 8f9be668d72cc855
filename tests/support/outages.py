"""Ways to make a store of the test's own refuse writes, none of which needs root."""

import contextlib
import sqlite3

import psutil
import psycopg
import pytest


@contextlib.contextmanager
def full_disk(server):
    """No file of a ProcessServer grows past 64 KiB, which leaves room only for its log."""
    if not psutil.LINUX:
        pytest.skip("only Linux can limit the files of a running process")
    process = psutil.Process(server.process.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (64 << 10, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def locked(path):
    assert path.exists()
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def read_only(database_url):
    """As in a failover: the old connections are cut, and those made meanwhile stay read-only for ever."""
    server, _, name = database_url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        try:
            yield
        finally:
            connection.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
