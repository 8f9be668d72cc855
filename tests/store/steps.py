"""Small writes that the store's tests share."""

import asyncio
import os

from runguard.store.state.base import Change, StoreUnavailableError, scoped_key

APP = "00000000000000a1"
KEY = scoped_key(APP, "session")
KEYS = [scoped_key(APP, f"session {n}") for n in range(300)]  # enough to reach every shard


def change(expected=b"", version=b"1", head=b"head", runs=None, **rest):
    return Change(expected, version, head, runs or {}, **rest)


async def take_one(store, key=KEY, limit=10**9):
    """Add one to the count in a session's head, as the guard does: load, decide, commit, and again."""
    while True:
        snapshot = await store.sessions.load(key, 0)
        count = int(snapshot.head or 0)
        if count >= limit:
            return False
        if await store.sessions.commit(key, change(snapshot.version, os.urandom(8), b"%d" % (count + 1))):
            return True


async def count(store, key=KEY):
    return int((await store.sessions.load(key, 0)).head or 0)


async def until_available(store):
    async with asyncio.timeout(60):
        while True:
            try:
                return await store.ping()
            except StoreUnavailableError:
                await asyncio.sleep(0.02)
