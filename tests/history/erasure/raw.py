"""The stores' raw contents: every Redis key and value, every row, and the bytes of the SQLite files."""

import base64
import re
from pathlib import Path

import redis
from sqlalchemy import select

from runguard.history.all_tables import metadata
from runguard.state.sql.tables import metadata as state_tables
from tests.support.files import bytes_of

_READERS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"list": ("LRANGE", 0, -1),
    b"zset": ("ZRANGE", 0, -1),
    b"stream": ("XRANGE", "-", "+"),
    b"none": ("EXISTS",),  # it has expired just now
}


def rows(server):
    with server.services.database.transaction() as connection:
        return {table.name: connection.execute(select(table)).all() for table in metadata.sorted_tables}


def contents(server):
    """By place."""
    found = {f"table {name}": repr(held).encode() for name, held in rows(server).items()}
    if server.settings.database_url:
        with server.services.database.transaction() as connection:
            for table in state_tables.sorted_tables:
                stored = connection.execute(select(table)).all()
                found[f"state {table.name}"] = repr(stored).encode()
    for url in getattr(server, "redis_urls", filter(None, [server.settings.redis_url])):
        with redis.Redis.from_url(url, protocol=2) as client:
            for key in client.scan_iter(count=1000):
                command, *arguments = _READERS[client.type(key)]
                found[f"key {key.decode()}"] = (
                    key + repr(client.execute_command(command, key, *arguments)).encode()
                )
    for path in Path(server.settings.data_dir).glob("*.sqlite3*"):
        found[f"file {path.name}"] = bytes_of(path)
    return found


def places_with(server, text):
    def with_decoded(held):  # a checkpoint is in base64
        blocks = re.findall(rb"[0-9a-f]{24}:([A-Za-z0-9+/]{40,})", held)
        return b" ".join(
            [held, *(base64.b64decode(block[: len(block) // 4 * 4]) for block in blocks)]
        ).lower()

    return sorted(place for place, held in contents(server).items() if text.encode() in with_decoded(held))
