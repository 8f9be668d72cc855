"""Writes each store out as text that any version of it can load, and loads that text again."""

import base64
import contextlib
import json
import re
import sqlite3
import subprocess

import psycopg
import redis

# Comments name the machine's build, psql's commands are not SQL, and Postgres 15 and 16 lack that timeout.
_UNPORTABLE = re.compile(r"--|\\(un)?restrict |SET transaction_timeout|$")

# For each type: the command that reads a key, and the one that writes it. DUMP would tie us to one version.
_REDIS_COMMANDS = {
    b"string": (["GET"], "SET"),
    b"hash": (["HGETALL"], "HSET"),
    b"list": (["LRANGE", 0, -1], "RPUSH"),
    b"set": (["SMEMBERS"], "SADD"),
    b"zset": (["ZRANGE", 0, -1, "WITHSCORES"], "ZADD"),
    b"stream": (["XRANGE", "-", "+"], "XADD"),
}


def dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        pragmas = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("journal_mode", "user_version")
        ]
        return "\n".join([*pragmas, *database.iterdump(), ""])


def load_sqlite(path, dump):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(dump)


def dump_postgres(pg_dump, url):
    command = [pg_dump, "--inserts", "--no-owner", "--no-privileges", "--no-comments", url]
    dump = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    return "".join(f"{line}\n" for line in dump.split("\n") if not _UNPORTABLE.match(line))


def load_postgres(url, dump):
    with psycopg.connect(url) as connection:
        connection.execute(dump)


def dump_redis(url):
    """One command on each line, as a JSON array. A key keeps the time that it had left to live."""
    commands = []
    with redis.Redis.from_url(url, protocol=2) as client:
        client.response_callbacks.clear()  # replies stay flat lists, as the writing commands take them
        for key in sorted(client.keys()):
            kind, milliseconds = client.type(key), client.pttl(key)
            if milliseconds == -2 or 0 <= milliseconds <= 1000:  # a readiness probe's key
                continue
            (read, *bounds), write = _REDIS_COMMANDS[kind]
            value = client.execute_command(read, key, *bounds)
            if kind == b"stream":
                commands += [[write, key, entry_id, *fields] for entry_id, fields in value]
            elif kind == b"zset":
                commands.append([write, key, *reversed(value)])  # each score goes before its member
            else:
                commands.append([write, key, *([value] if kind == b"string" else value)])
            if milliseconds > 0:
                commands.append(["PEXPIRE", key, milliseconds])
    return "".join(json.dumps([_as_json(part) for part in command]) + "\n" for command in commands)


def load_redis(url, dump, kind=redis.Redis):
    with kind.from_url(url, protocol=2) as client:
        for command in map(json.loads, dump.splitlines()):
            client.execute_command(
                *(base64.b64decode(part["base64"]) if isinstance(part, dict) else part for part in command)
            )


def _as_json(part):
    if not isinstance(part, bytes):
        return part
    with contextlib.suppress(UnicodeError):
        if part.decode().isprintable():
            return part.decode()
    return {"base64": base64.b64encode(part).decode()}
