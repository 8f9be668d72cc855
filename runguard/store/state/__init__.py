"""Session state, the app ledgers and the queue of trip events, in Redis or SQLite."""

from collections.abc import Callable

from runguard.infra.settings import Settings
from runguard.store.state.base import StateStore


def open_state_store(settings: Settings, clock: Callable[[], float]) -> StateStore:
    # Imported on demand: a worker should not carry the client that it does not use.
    if settings.redis_url is not None:
        from runguard.store.state.redis.store import RedisStore

        return RedisStore(settings.redis_url, clock)
    from runguard.store.state.sqlite.store import SqliteStore

    return SqliteStore(settings.data_file("state.sqlite3"), clock)
